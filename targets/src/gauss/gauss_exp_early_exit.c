#include "gauss_reduce.h"

static int is_negligible_vartime(const lb_fixed term)
{
    for (unsigned i = LB_FRACTION; i > 0; i--) {
        if (term[i]) {
            return 0;
        }
    }
    return 1;
}

static void series_vartime(lb_fixed sum, const lb_fixed fraction, uint32_t *product)
{
    lb_fixed term;
    for (unsigned i = 0; i < LB_WIDTH; i++) {
        sum[i] = term[i] = i == LB_FRACTION;
    }
    for (unsigned i = 0; i < LB_GAUSS_TERMS && !is_negligible_vartime(term); i++) {
        lb_fixed_multiply(term, fraction, LB_FRACTION, product);
        lb_fixed_multiply(term, lb_gauss_reciprocals[i], LB_WIDTH, product);
        lb_limbs_add(sum, sum, term, LB_WIDTH);
    }
}

void lb_gauss_exp_vartime(uint32_t out[LB_GAUSS_LIMBS], uint32_t x)
{
    lb_gauss_exponent parts;
    lb_gauss_reduce(&parts, x);
    if (x == 0 || parts.vanishes) {
        for (unsigned i = 0; i < LB_GAUSS_LIMBS; i++) {
            out[i] = x == 0 ? UINT32_MAX : 0;
        }
        return;
    }
    lb_fixed value;
    series_vartime(value, parts.fraction, parts.product);
    if (parts.whole == 0) {
        lb_fixed_multiply(value, lb_gauss_inverse_e, LB_WIDTH, parts.product);
    } else if (parts.whole == 2) {
        lb_fixed_multiply(value, lb_gauss_e, LB_WIDTH, parts.product);
    }
    for (uint32_t i = 0, bit = 32 * LB_FRACTION - parts.twos; i < LB_GAUSS_LIMBS; i++, bit += 32) {
        uint32_t low = bit / 32 < LB_WIDTH ? value[bit / 32] : 0;
        uint32_t high = bit / 32 + 1 < LB_WIDTH ? value[bit / 32 + 1] : 0;
        out[i] = (uint32_t)(((uint64_t)high << 32 | low) >> bit % 32);
    }
}
