#include <leakbench.h>

#include "lb_ct.h"
#include "mldsa.h"

/* CoeffFromHalfByte: algorithm 15. Below 15, 13 b / 64 is b / 5. */
#if LB_MLDSA_ETA == 2
#define BOUND 15u
#define REDUCE(b) ((b) - 5 * (13 * (b) >> 6))
#elif LB_MLDSA_ETA == 4
#define BOUND 9u
#define REDUCE(b) (b)
#else
#error "LB_MLDSA_ETA must be 2 or 4"
#endif

size_t lb_mldsa_sample_eta(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size)
{
    size_t made = 0;
    for (size_t half = 0; made < count && half / 2 < tape_size; half++) {
        uint32_t b = (uint32_t)tape[half / 2] >> 4 * (half % 2) & 15;
        uint32_t accepted = lb_ct_less_u31(b, BOUND);
        LB_DECLASSIFY(accepted, "a rejected half-byte is dropped, and says nothing of the others");
        if (accepted) {
            out[made++] = LB_MLDSA_ETA - (int32_t)REDUCE(b);
        }
    }
    return made;
}
