#include "mldsa_decompose.h"

static uint32_t divide_vartime(uint32_t x, uint32_t gamma2)
{
    return x / (2 * gamma2);
}

void lb_mldsa_decompose_vartime(uint32_t high[LB_MLDSA_N], int32_t low[LB_MLDSA_N],
                                const uint32_t poly[LB_MLDSA_N], uint32_t gamma2)
{
    lb_mldsa_decompose_with(high, low, poly, gamma2, divide_vartime);
}
