/* The Gaussian function in fixed point, with the constants of gauss_table.h: algorithm 5 of
 * Brannigan, O'Neill, Khalid and Rafferty, "Addressing Side-Channel Vulnerabilities in the Discrete
 * Ziggurat Sampler" (2018). No division, and no integer wider than 64 bits.
 *
 * Each writes 2^LB_GAUSS_PRECISION exp(-x^2 / (2 sigma^2)) to within 2, the lowest limb first. At
 * x = 0, where that does not fit, it writes a number just below.
 *
 * Secret: x, the result. Ranges: x < LB_GAUSS_END, which is 2^14 sigma.
 */
#ifndef LB_GAUSS_H
#define LB_GAUSS_H

#include <stdint.h>

#include "gauss_table.h"

/* The textbook form: the series ends when its terms vanish. Its time reveals much of x. */
void lb_gauss_exp_vartime(uint32_t out[LB_GAUSS_LIMBS], uint32_t x);

/* No branch or address depends on x. */
void lb_gauss_exp(uint32_t out[LB_GAUSS_LIMBS], uint32_t x);

/* Not the paper's algorithm: a short series, and repeated squaring. It takes about a fifth of the
 * multiplications. No branch or address depends on x. */
void lb_gauss_exp_squaring(uint32_t out[LB_GAUSS_LIMBS], uint32_t x);

#endif
