#include "mldsa_decompose.h"

/* 2^25 / (2 gamma2 / 2^9), rounded up. */
#define RECIPROCAL(gamma2) ((1u << 25) / ((gamma2) >> 8) + 1)

/* 2 gamma2 is 2^9 times 372 or 1023. x / 2^9 times that is below 2^25, so the quotient is exact. */
static uint32_t by_reciprocal(uint32_t x, uint32_t gamma2)
{
    uint32_t reciprocal = gamma2 == LB_MLDSA_GAMMA2_44 ? RECIPROCAL(LB_MLDSA_GAMMA2_44)
                                                       : RECIPROCAL(LB_MLDSA_GAMMA2_65);
    return (x >> 9) * reciprocal >> 25;
}

void lb_mldsa_decompose(uint32_t high[LB_MLDSA_N], int32_t low[LB_MLDSA_N],
                        const uint32_t poly[LB_MLDSA_N], uint32_t gamma2)
{
    lb_mldsa_decompose_with(high, low, poly, gamma2, by_reciprocal);
}
