/* The steps that the transforms share. None has a secret branch or address.
 *
 * A transform multiplies coefficient i by psi^i, reverses the bits of the indices, and runs eight
 * layers of butterflies. An inverse reverses, runs the layers on inverse roots, and multiplies
 * last.
 */
#ifndef LB_NTT_STEPS_H
#define LB_NTT_STEPS_H

#include "lb_ct.h"
#include "lb_debug.h"
#include "ntt.h"
#include "ntt_table.h"

/* Return z mod q by shifting, adding, multiplying and subtracting twice. Ranges: z < 943,718,384.
 *
 * As published the result is only partly reduced: it is q or more for an eighth of 26-bit inputs.
 * The last subtraction is added here. */
static inline uint32_t lb_sams2(uint32_t z)
{
    LB_ASSERT(z < 943718384);
    uint32_t y = z - ((z >> 13) + (z >> 17) + (z >> 21)) * LB_NTT_Q;
    return lb_ct_reduce_once(y - (y >> 13) * LB_NTT_Q, LB_NTT_Q);
}

/* `to` may be `from`. */
static inline void lb_ntt_butterfly(uint16_t *to, const uint16_t *from, unsigned half,
                                    uint32_t root)
{
    uint32_t u = from[0], v = lb_sams2(from[half] * root);
    to[0] = (uint16_t)lb_ct_reduce_once(u + v, LB_NTT_Q);
    to[half] = (uint16_t)lb_ct_reduce_once(u + LB_NTT_Q - v, LB_NTT_Q);
}

/* Run the layers whose butterflies span less than `end`. */
static inline void lb_ntt_layers(uint16_t poly[LB_NTT_N], const uint16_t *roots, unsigned end)
{
    for (unsigned half = 1; half < end; half *= 2) {
        for (unsigned j = 0; j < half; j++) {
            uint32_t root = roots[half + j];
            for (unsigned k = j; k < LB_NTT_N; k += 2 * half) {
                lb_ntt_butterfly(poly + k, poly + k, half, root);
            }
        }
    }
}

static inline void lb_ntt_reverse(uint16_t poly[LB_NTT_N])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        unsigned j = lb_ntt_reversed[i];
        if (i < j) {
            uint16_t swapped = poly[i];
            poly[i] = poly[j];
            poly[j] = swapped;
        }
    }
}

#endif
