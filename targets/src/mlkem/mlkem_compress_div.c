#include "lb_debug.h"
#include "mlkem.h"

void lb_mlkem_compress_vartime(uint16_t out[LB_MLKEM_N], const uint16_t poly[LB_MLKEM_N])
{
    LB_ASSERT_RANGE(poly, LB_MLKEM_N, 0, LB_MLKEM_Q);
    for (unsigned i = 0; i < LB_MLKEM_N; i++) {
        uint32_t quotient = (((uint32_t)poly[i] << LB_MLKEM_BITS) + LB_MLKEM_Q / 2) / LB_MLKEM_Q;
        out[i] = (uint16_t)(quotient & ((1u << LB_MLKEM_BITS) - 1));
    }
}
