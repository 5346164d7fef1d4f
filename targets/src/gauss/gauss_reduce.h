/* What both forms share: fixed-point products, and the reduction of the exponent to [0, 1). */
#ifndef LB_GAUSS_REDUCE_H
#define LB_GAUSS_REDUCE_H

#include "gauss.h"
#include "lb_debug.h"
#include "lb_limbs.h"
#include "lb_wipe.h"

#define LB_FRACTION (LB_GAUSS_LIMBS + 2) /* limbs; and the place of the integer part */
#define LB_WIDTH (LB_FRACTION + 1)

/* The result is 2^twos e^whole e^fraction, or less than 1 if `vanishes`. */
typedef struct {
    lb_fixed fraction;
    uint32_t whole; /* 0, 1 or 2, for -1, 0 and 1 */
    uint32_t twos;  /* below LB_GAUSS_PRECISION */
    uint32_t vanishes;
    uint32_t product[2 * LB_WIDTH]; /* room for lb_fixed_multiply, so that it is wiped only once */
} lb_gauss_exponent;

/* x = x y, rounded down, with the lowest `y_count` limbs of y. Ranges: the product is below 2^32.
 */
static void lb_fixed_multiply(lb_fixed x, const uint32_t *y, unsigned y_count,
                              uint32_t *restrict product)
{
    lb_limbs_multiply(product, x, LB_WIDTH, y, y_count);
    for (unsigned i = 0; i < LB_WIDTH; i++) {
        x[i] = product[LB_FRACTION + i];
    }
}

/* The exponent is K - w, with w = x^2 / (2 sigma^2). The difference of their integer parts becomes
 * a power of two, and what is left over joins that of their fractions. As published, the fraction
 * of K is counted twice. */
static inline void lb_gauss_reduce(lb_gauss_exponent *parts, uint32_t x)
{
    LB_ASSERT(x < LB_GAUSS_END);
    lb_fixed w;
    lb_limbs_scale(w, lb_gauss_scale, x, LB_WIDTH);
    lb_limbs_scale(w, w, x, LB_WIDTH);
    uint32_t *left = parts->fraction, difference = lb_gauss_k[LB_FRACTION] - w[LB_FRACTION];
    parts->vanishes = difference >> 31;

    lb_limbs_scale(left, lb_gauss_log2e, difference, LB_WIDTH);
    parts->twos = left[LB_FRACTION];
    left[LB_FRACTION] = 0;
    lb_fixed_multiply(left, lb_gauss_ln2, LB_FRACTION, parts->product);
    parts->whole = 1 + lb_limbs_add(left, left, lb_gauss_k, LB_FRACTION);
    parts->whole -= lb_limbs_subtract(left, left, w, LB_FRACTION);
    LB_WIPE(w);
}

#endif
