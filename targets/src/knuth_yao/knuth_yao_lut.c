#include "knuth_yao_bits.h"

static uint32_t ones_in(uint32_t byte)
{
    byte -= byte >> 1 & 0x55;
    byte = (byte & 0x33) + (byte >> 2 & 0x33);
    return (byte + (byte >> 4)) & 0x0f;
}

static int32_t walk_vartime(lb_ky_bits *bits)
{
    uint32_t found = lb_ky_lookup[lb_ky_take_vartime(bits, 8)];
    if (found < LB_KY_MISS) {
        return (int32_t)found;
    }
    uint32_t distance = found - LB_KY_MISS;
    for (unsigned column = 8; column < LB_KY_COLUMNS; column++) {
        distance = 2 * distance + lb_ky_take_vartime(bits, 1);
        for (unsigned i = lb_ky_lengths[column]; i-- > 0;) {
            uint32_t byte = lb_ky_columns[column][i / 4] >> 8 * (i % 4) & 0xff;
            if (distance >= ones_in(byte)) {
                distance -= ones_in(byte);
                continue;
            }
            for (unsigned bit = 7;; bit--) {
                if (byte >> bit & 1 && distance-- == 0) {
                    return (int32_t)(8 * i + bit);
                }
            }
        }
    }
    return 0;
}

size_t lb_knuth_yao_lut_vartime(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size)
{
    return lb_ky_sample_vartime(out, count, tape, tape_size, walk_vartime);
}
