#include "ntt_steps.h"

static void scale(uint16_t poly[LB_NTT_N], const uint16_t factors[LB_NTT_N])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        poly[i] = (uint16_t)lb_sams2((uint32_t)poly[i] * factors[i]);
    }
}

void lb_ntt_sams2(uint16_t poly[LB_NTT_N])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    scale(poly, lb_ntt_twist);
    lb_ntt_reverse(poly);
    lb_ntt_layers(poly, lb_ntt_roots, LB_NTT_N);
}

void lb_ntt_sams2_inverse(uint16_t poly[LB_NTT_N])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    lb_ntt_reverse(poly);
    lb_ntt_layers(poly, lb_ntt_inverse_roots, LB_NTT_N);
    scale(poly, lb_ntt_untwist);
}

void lb_ntt_sams2_multiply_add(uint16_t *sum, const uint16_t *a, const uint16_t *b,
                               const uint16_t *c)
{
    LB_ASSERT_RANGE(a, LB_NTT_N, 0, LB_NTT_Q + 1);
    LB_ASSERT_RANGE(b, LB_NTT_N, 0, LB_NTT_Q);
    LB_ASSERT_RANGE(c, LB_NTT_N, 0, LB_NTT_Q);
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        sum[i] = (uint16_t)lb_sams2((uint32_t)a[i] * b[i] + c[i]);
    }
}
