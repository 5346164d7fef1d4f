#include "lb_ct.h"
#include "lb_debug.h"
#include "mldsa.h"
#include "mldsa_table.h"

#define Q LB_MLDSA_Q

/* Return a b / 2^32 mod q, below 2q. Ranges: b < q. */
static inline uint32_t montgomery(uint32_t a, uint32_t b)
{
    uint64_t product = lb_ct_multiply_add(a, b, 0, 0);
    uint32_t low = (uint32_t)product;
    uint64_t multiple = lb_ct_multiply_add(low * LB_MLDSA_Q_INVERSE, Q, low, 0);
    return (uint32_t)(product >> 32) + (uint32_t)(multiple >> 32);
}

void lb_mldsa_ntt(uint32_t poly[LB_MLDSA_N])
{
    LB_ASSERT_RANGE(poly, LB_MLDSA_N, 0, Q);
    const uint32_t *root = lb_mldsa_roots + 1;
    for (unsigned half = LB_MLDSA_N / 2; half > 0; half /= 2) {
        for (unsigned start = 0; start < LB_MLDSA_N; start += 2 * half) {
            uint32_t zeta = *root++;
            for (unsigned j = start; j < start + half; j++) {
                uint32_t u = poly[j], v = montgomery(poly[j + half], zeta);
                poly[j] = u + v;
                poly[j + half] = u + 2 * Q - v;
            }
        }
    }
    /* Each layer added less than 2q, and q is just under 2^23. */
    for (unsigned j = 0; j < LB_MLDSA_N; j++) {
        poly[j] = lb_ct_reduce_once(poly[j] - (poly[j] >> 23) * Q, Q);
    }
}

void lb_mldsa_ntt_inverse(uint32_t poly[LB_MLDSA_N])
{
    LB_ASSERT_RANGE(poly, LB_MLDSA_N, 0, Q);
    const uint32_t *root = lb_mldsa_roots + LB_MLDSA_N;
    /* A layer takes coefficients below half q, and 256 q is below 2^31. */
    for (unsigned half = 1; half < LB_MLDSA_N; half *= 2) {
        for (unsigned start = 0; start < LB_MLDSA_N; start += 2 * half) {
            uint32_t zeta = *--root;
            for (unsigned j = start; j < start + half; j++) {
                uint32_t u = poly[j], v = poly[j + half];
                poly[j] = u + v;
                poly[j + half] = montgomery(v + half * Q - u, zeta);
            }
        }
    }
    for (unsigned j = 0; j < LB_MLDSA_N; j++) {
        poly[j] = lb_ct_reduce_once(montgomery(poly[j], LB_MLDSA_SCALE), Q);
    }
}
