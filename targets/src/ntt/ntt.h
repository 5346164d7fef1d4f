/* Forward negacyclic NTTs in Z_q[x]/(x^256 + 1), q = 7681, in place.
 *
 * Coefficient k of the result is the polynomial's value at psi^(2k + 1), psi = 62. The ring and the
 * SAMS2 reduction are those of Liu, Azarderakhsh, Kim and Seo, "Efficient Implementation of
 * Ring-LWE Encryption on High-end IoT Platform" (2016).
 *
 * Secret: every coefficient. Ranges: coefficients in [0, q), before and after.
 */
#ifndef LB_NTT_H
#define LB_NTT_H

#include <stdint.h>

#define LB_NTT_N 256u
#define LB_NTT_Q 7681u

/* The textbook form, with % and conditional subtractions. Its timing is up to the compiler. */
void lb_ntt_reference_vartime(uint16_t poly[LB_NTT_N]);

/* No branch or address depends on a coefficient. Assumes that a 32-bit multiplication takes a
 * fixed time. Power leakage remains. */
void lb_ntt_sams2(uint16_t poly[LB_NTT_N]);

/* The transform of a polynomial held as two additive shares modulo q, one after the other. The
 * caller supplies shares that are uniform and fresh. */
void lb_ntt_masked(uint16_t shares[2 * LB_NTT_N]);

#endif
