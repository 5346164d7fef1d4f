#include "lb_ct.h"
#include "lb_debug.h"
#include "mlkem.h"
#include "mlkem_table.h"

#define Q ((int32_t)LB_MLKEM_Q)

/* Return x / 2^16 mod q, of size below q. 3329 * 62209 is 1 mod 2^16. Ranges: |x| < 2^15 q. */
static inline int32_t montgomery(int32_t x)
{
    return (x - (int16_t)((uint32_t)x * 62209u) * Q) >> 16;
}

void lb_mlkem_ntt(uint16_t poly[LB_MLKEM_N])
{
    LB_ASSERT_RANGE(poly, LB_MLKEM_N, 0, LB_MLKEM_Q);
    /* Each layer adds less than q to a size, and 8 q fits a signed coefficient. */
    int16_t *f = (int16_t *)poly;
    const int16_t *root = lb_mlkem_roots + 1;
    for (unsigned half = LB_MLKEM_N / 2; half >= 2; half /= 2) {
        for (unsigned start = 0; start < LB_MLKEM_N; start += 2 * half) {
            int32_t zeta = *root++;
            for (unsigned j = start; j < start + half; j++) {
                int32_t u = f[j], v = montgomery(zeta * f[j + half]);
                f[j] = (int16_t)(u + v);
                f[j + half] = (int16_t)(u - v);
            }
        }
    }
    /* Entry 0 is 2^16, so this changes only the size. */
    for (unsigned j = 0; j < LB_MLKEM_N; j++) {
        poly[j] = (uint16_t)lb_ct_lift(montgomery(lb_mlkem_roots[0] * f[j]), LB_MLKEM_Q);
    }
}
