#include "gauss_reduce.h"

/* Horner's rule. Each coefficient 1/i! is a multiple of the one before, so none is stored; all
 * share the first one's rounding error, which lb_gauss_corrected_powers undoes. */
static void series(lb_fixed sum, const lb_fixed fraction, uint32_t *product)
{
    lb_fixed coefficient;
    for (unsigned i = 0; i < LB_WIDTH; i++) {
        sum[i] = coefficient[i] = lb_gauss_leading[i];
    }
    for (uint32_t degree = LB_GAUSS_DEGREE; degree > 0; degree--) {
        lb_limbs_scale(coefficient, coefficient, degree, LB_WIDTH);
        lb_fixed_multiply(sum, fraction, LB_FRACTION, product);
        lb_limbs_add(sum, sum, coefficient, LB_WIDTH);
    }
}

/* A barrel shifter: every power of two is tried, and kept under a mask. */
static void shift_right(uint32_t x[LB_GAUSS_LIMBS + 1], uint32_t amount)
{
    for (unsigned step = 1; step <= LB_GAUSS_PRECISION; step *= 2, amount >>= 1) {
        uint32_t mask = lb_ct_mask_u32(amount & 1);
        for (unsigned i = 0, from = step / 32; i <= LB_GAUSS_LIMBS; i++, from++) {
            uint32_t moved = from <= LB_GAUSS_LIMBS ? x[from] >> step % 32 : 0;
            if (step < 32 && from < LB_GAUSS_LIMBS) {
                moved |= x[from + 1] << (32 - step);
            }
            x[i] = lb_ct_select_u32(mask, moved, x[i]);
        }
    }
}

void lb_gauss_exp(uint32_t out[LB_GAUSS_LIMBS], uint32_t x)
{
    lb_gauss_exponent parts;
    lb_fixed value, power = {0};
    lb_gauss_reduce(&parts, x);
    series(value, parts.fraction, parts.product);

    /* As published, 1/e is never chosen. */
    for (uint32_t i = 0; i < 3; i++) {
        uint32_t chosen = lb_ct_mask_u32(lb_ct_is_zero_u32(parts.whole ^ i));
        lb_limbs_take(power, lb_gauss_corrected_powers[i], chosen, LB_WIDTH);
    }
    lb_fixed_multiply(value, power, LB_WIDTH, parts.product);

    uint32_t *result = value + 2;
    shift_right(result, LB_GAUSS_PRECISION - parts.twos);
    uint32_t overflow = lb_ct_mask_u32(result[LB_GAUSS_LIMBS] & 1);
    uint32_t kept = ~lb_ct_mask_u32(parts.vanishes);
    for (unsigned i = 0; i < LB_GAUSS_LIMBS; i++) {
        out[i] = (result[i] | overflow) & kept;
    }
    LB_WIPE(parts);
    LB_WIPE(value);
    LB_WIPE(power);
}
