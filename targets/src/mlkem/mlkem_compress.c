#include "lb_ct.h"
#include "lb_debug.h"
#include "mlkem.h"

void lb_mlkem_compress(uint16_t out[LB_MLKEM_N], const uint16_t poly[LB_MLKEM_N])
{
    LB_ASSERT_RANGE(poly, LB_MLKEM_N, 0, LB_MLKEM_Q);
    enum { RECIPROCAL = (1u << (LB_MLKEM_BITS + 20)) / LB_MLKEM_Q };
    for (unsigned i = 0; i < LB_MLKEM_N; i++) {
        /* The estimate is the rounded quotient or one less, and the remainder tells which. */
        uint32_t x = poly[i], quotient = x * RECIPROCAL >> 20;
        uint32_t remainder = (x << LB_MLKEM_BITS) - quotient * LB_MLKEM_Q;
        quotient += lb_ct_less_u31(LB_MLKEM_Q / 2, remainder);
        out[i] = (uint16_t)(quotient & ((1u << LB_MLKEM_BITS) - 1));
    }
}
