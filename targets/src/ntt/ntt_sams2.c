#include "lb_ct.h"
#include "ntt.h"
#include "ntt_table.h"

/* Return z mod q by shifting, adding, multiplying and subtracting twice. Ranges: z < 943,718,384.
 *
 * As published the result is only partly reduced: it is q or more for an eighth of 26-bit inputs.
 * The last subtraction is added here. */
static inline uint32_t sams2(uint32_t z)
{
    uint32_t y = z - ((z >> 13) + (z >> 17) + (z >> 21)) * LB_NTT_Q;
    return lb_ct_reduce_once(y - (y >> 13) * LB_NTT_Q, LB_NTT_Q);
}

/* Multiply coefficient i by psi^i, and move it to the bit-reversal of i. */
static void twist_and_reverse(uint16_t poly[LB_NTT_N])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        unsigned j = lb_ntt_reversed[i];
        if (i <= j) {
            uint32_t a = sams2((uint32_t)poly[i] * lb_ntt_psi_powers[i]);
            uint32_t b = sams2((uint32_t)poly[j] * lb_ntt_psi_powers[j]);
            poly[j] = (uint16_t)a;
            poly[i] = (uint16_t)b;
        }
    }
}

void lb_ntt_sams2(uint16_t poly[LB_NTT_N])
{
    twist_and_reverse(poly);
    for (unsigned half = 1; half < LB_NTT_N; half *= 2) {
        for (unsigned j = 0; j < half; j++) {
            uint32_t twiddle = lb_ntt_psi_powers[LB_NTT_N / half * j];
            for (unsigned k = j; k < LB_NTT_N; k += 2 * half) {
                uint32_t u = poly[k], v = sams2(poly[k + half] * twiddle);
                poly[k] = (uint16_t)lb_ct_reduce_once(u + v, LB_NTT_Q);
                poly[k + half] = (uint16_t)lb_ct_reduce_once(u + LB_NTT_Q - v, LB_NTT_Q);
            }
        }
    }
}
