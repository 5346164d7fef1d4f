#include "knuth_yao_bits.h"

static int32_t walk_vartime(lb_ky_bits *bits)
{
    int32_t distance = 0;
    for (unsigned column = 0; column < LB_KY_COLUMNS; column++) {
        distance = 2 * distance + (int32_t)lb_ky_take_vartime(bits, 1); // @column
        for (unsigned row = LB_KY_ROWS; row-- > 0;) {
            distance -= (int32_t)(lb_ky_columns[column][row / 32] >> row % 32 & 1);
            if (distance < 0) {
                return (int32_t)row;
            }
        }
    }
    return 0;
}

size_t lb_knuth_yao_vartime(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size)
{
    return lb_ky_sample_vartime(out, count, tape, tape_size, walk_vartime);
}
