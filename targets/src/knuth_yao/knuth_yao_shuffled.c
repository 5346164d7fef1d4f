#include "knuth_yao.h"
#include "lb_debug.h"
#include "lb_shuffle.h"

size_t lb_knuth_yao_shuffled_vartime(int32_t *out, size_t count, const uint8_t *tape,
                                     size_t tape_size, const uint16_t *random)
{
    LB_ASSERT(count <= 1u << 16);
    size_t made = lb_knuth_yao_lut_vartime(out, count, tape, tape_size);
    for (uint32_t last = 1; last < made; last++) {
        uint32_t other = lb_shuffle_place(random[last], last);
        int32_t sample = out[last];
        out[last] = out[other];
        out[other] = sample;
    }
    return made;
}
