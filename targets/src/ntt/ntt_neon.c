#include "lb_lanes.h"
#include "ntt_steps.h"

/* As lb_sams2. Without the barriers, clang multiplies each term of the sum, and z twice. */
static inline lb_lanes sams2(lb_lanes z)
{
    z = lb_lanes_barrier(z);
    lb_lanes y = z - lb_lanes_barrier((z >> 13) + (z >> 17) + (z >> 21)) * LB_NTT_Q;
    return lb_lanes_reduce_once(y - (y >> 13) * LB_NTT_Q, LB_NTT_Q);
}

static void scale(uint16_t poly[LB_NTT_N], const uint16_t factors[LB_NTT_N])
{
    for (unsigned i = 0; i < LB_NTT_N; i += 4) {
        lb_lanes_store_u16(poly + i,
                           sams2(lb_lanes_load_u16(poly + i) * lb_lanes_load_u16(factors + i)));
    }
}

/* As published, the first two layers stay scalar: their butterflies are not four in a row. */
static void layers(uint16_t poly[LB_NTT_N], const uint16_t *roots)
{
    lb_ntt_layers(poly, roots, 4);
    for (unsigned half = 4; half < LB_NTT_N; half *= 2) {
        for (unsigned j = 0; j < half; j += 4) {
            lb_lanes root = lb_lanes_load_u16(roots + half + j);
            for (unsigned k = j; k < LB_NTT_N; k += 2 * half) {
                lb_lanes u = lb_lanes_load_u16(poly + k);
                lb_lanes v = sams2(lb_lanes_load_u16(poly + k + half) * root);
                lb_lanes_store_u16(poly + k, lb_lanes_reduce_once(u + v, LB_NTT_Q));
                lb_lanes_store_u16(poly + k + half,
                                   lb_lanes_reduce_once(u + LB_NTT_Q - v, LB_NTT_Q));
            }
        }
    }
}

void lb_ntt_neon(uint16_t poly[LB_NTT_N])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    scale(poly, lb_ntt_twist);
    lb_ntt_reverse(poly);
    layers(poly, lb_ntt_roots);
}

void lb_ntt_neon_inverse(uint16_t poly[LB_NTT_N])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    lb_ntt_reverse(poly);
    layers(poly, lb_ntt_inverse_roots);
    scale(poly, lb_ntt_untwist);
}

void lb_ntt_neon_multiply_add(uint16_t *sum, const uint16_t *a, const uint16_t *b,
                              const uint16_t *c)
{
    LB_ASSERT_RANGE(a, LB_NTT_N, 0, LB_NTT_Q + 1);
    LB_ASSERT_RANGE(b, LB_NTT_N, 0, LB_NTT_Q);
    LB_ASSERT_RANGE(c, LB_NTT_N, 0, LB_NTT_Q);
    for (unsigned i = 0; i < LB_NTT_N; i += 4) {
        lb_lanes product = lb_lanes_load_u16(a + i) * lb_lanes_load_u16(b + i);
        lb_lanes_store_u16(sum + i, sams2(product + lb_lanes_load_u16(c + i)));
    }
}
