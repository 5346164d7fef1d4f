/* What both forms of Decompose share: all but the quotient. None of it branches on a secret. */
#ifndef LB_MLDSA_DECOMPOSE_H
#define LB_MLDSA_DECOMPOSE_H

#include "lb_ct.h"
#include "lb_debug.h"
#include "mldsa.h"

/* `divide` returns x / (2 gamma2), rounded down, for x below q + gamma2. */
static inline void lb_mldsa_decompose_with(uint32_t *high, int32_t *low, const uint32_t *poly,
                                           uint32_t gamma2,
                                           uint32_t (*divide)(uint32_t x, uint32_t gamma2))
{
    LB_ASSERT(gamma2 == LB_MLDSA_GAMMA2_44 || gamma2 == LB_MLDSA_GAMMA2_65);
    LB_ASSERT_RANGE(poly, LB_MLDSA_N, 0, LB_MLDSA_Q);
    for (unsigned i = 0; i < LB_MLDSA_N; i++) {
        uint32_t r = poly[i], quotient = divide(r + gamma2 - 1, gamma2);
        /* A multiple of q - 1 counts as one of 0, with a remainder that is 1 less. */
        uint32_t multiple = quotient * 2 * gamma2;
        uint32_t wraps = lb_ct_mask_u32(lb_ct_less_u31(LB_MLDSA_Q - 2, multiple));
        high[i] = quotient & ~wraps;
        low[i] = (int32_t)(r - multiple + wraps);
    }
}

#endif
