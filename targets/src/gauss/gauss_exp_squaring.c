/* exp(-w) is exp(-w / 2^s), squared s times. A series of degree d for that leaves an error of under
 * 2^(-s d) in the result, for any w, since the result falls as fast as the series' error grows. So
 * there is no reduction of the exponent, and no shift by a secret.
 */
#include "gauss.h"
#include "lb_debug.h"
#include "lb_limbs.h"
#include "lb_wipe.h"

#define LIMBS (LB_GAUSS_LIMBS + 1) /* of a fraction; the squarings spoil part of the lowest */
#define SQUARINGS LB_GAUSS_SQUARINGS

/* product = a b / 2^(32 LIMBS), less at most LIMBS: the lowest columns are left out. `product`
 * overlaps neither operand. */
static inline void multiply(uint32_t *restrict product, const uint32_t *a, const uint32_t *b)
{
    uint32_t below = 0;
#pragma GCC unroll 5
    for (unsigned j = 0; j < LIMBS; j++) {
        uint64_t wide = lb_ct_multiply_add(a[LIMBS - 1 - j], b[j], below, 0);
        below = (uint32_t)wide;
#pragma GCC unroll 5
        for (unsigned i = 0; i < j; i++) {
            wide = lb_ct_multiply_add(a[LIMBS - j + i], b[j], product[i], (uint32_t)(wide >> 32));
            product[i] = (uint32_t)wide;
        }
        product[j] = (uint32_t)(wide >> 32);
    }
}

void lb_gauss_exp_squaring(uint32_t out[LB_GAUSS_LIMBS], uint32_t x)
{
    LB_ASSERT(x < LB_GAUSS_END);
    struct {
        lb_fixed w;
        uint32_t v[LIMBS], y[LIMBS], product[LIMBS];
    } own;
    lb_limbs_scale(own.w, lb_gauss_scale, x, LIMBS + 2);
    lb_limbs_scale(own.w, own.w, x, LIMBS + 2);
    uint32_t kept = lb_ct_mask_u32(lb_ct_is_zero_u32(own.w[LIMBS + 1] >> SQUARINGS));
    for (unsigned i = 0; i < LIMBS; i++) {
        own.v[i] = own.w[i + 1] >> SQUARINGS | own.w[i + 2] << (32 - SQUARINGS);
        own.y[i] = lb_gauss_factorials[0][i];
    }
    for (unsigned term = 1; term < LB_GAUSS_SHORT_DEGREE - 1; term++) {
        multiply(own.product, own.y, own.v);
        lb_limbs_subtract(own.y, lb_gauss_factorials[term], own.product, LIMBS);
    }
    for (unsigned term = 0; term < 2; term++) { /* the coefficients 1/1! and 1/0!, just under 1 */
        multiply(own.product, own.y, own.v);
        for (unsigned i = 0; i < LIMBS; i++) {
            own.y[i] = ~own.product[i];
        }
    }
    for (unsigned done = 0; done < SQUARINGS; done += 2) {
        multiply(own.product, own.y, own.y);
        multiply(own.y, own.product, own.product);
    }
    for (unsigned i = 0; i < LB_GAUSS_LIMBS; i++) {
        out[i] = own.y[i + 1] & kept;
    }
    LB_WIPE(own);
}
