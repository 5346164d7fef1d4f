#include "ntt_steps.h"

static void scale_vartime(uint16_t poly[LB_NTT_N], const uint16_t factors[LB_NTT_N])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        poly[i] = (uint16_t)((uint32_t)poly[i] * factors[i] % LB_NTT_Q);
    }
}

static void layers_vartime(uint16_t poly[LB_NTT_N], const uint16_t *roots)
{
    for (unsigned half = 1; half < LB_NTT_N; half *= 2) {
        for (unsigned j = 0; j < half; j++) {
            uint32_t root = roots[half + j];
            for (unsigned k = j; k < LB_NTT_N; k += 2 * half) {
                uint32_t u = poly[k], v = poly[k + half] * root % LB_NTT_Q;
                uint32_t sum = u + v, difference = u + LB_NTT_Q - v;
                if (sum >= LB_NTT_Q) {
                    sum -= LB_NTT_Q;
                }
                if (difference >= LB_NTT_Q) {
                    difference -= LB_NTT_Q;
                }
                poly[k] = (uint16_t)sum;
                poly[k + half] = (uint16_t)difference;
            }
        }
    }
}

void lb_ntt_reference_vartime(uint16_t poly[LB_NTT_N])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    scale_vartime(poly, lb_ntt_twist);
    lb_ntt_reverse(poly);
    layers_vartime(poly, lb_ntt_roots);
}

void lb_ntt_reference_inverse_vartime(uint16_t poly[LB_NTT_N])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    lb_ntt_reverse(poly);
    layers_vartime(poly, lb_ntt_inverse_roots);
    scale_vartime(poly, lb_ntt_untwist);
}
