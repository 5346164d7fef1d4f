#include "knuth_yao.h"
#include "lb_ct.h"
#include "lb_wipe.h"

/* A walk ends in the first column that has more ones than its distance. Keep that column and that
 * distance under a mask, then scan the one column. */
static uint32_t walk(const uint8_t *tape)
{
    uint32_t distance = 0, ended = 0, last_distance = 0, last_column[LB_KY_WORDS] = {0};
    for (unsigned column = 0; column < LB_KY_COLUMNS; tape++) {
        unsigned end = column + 8 < LB_KY_COLUMNS ? column + 8 : LB_KY_COLUMNS;
        for (uint32_t bits = *tape; column < end; column++, bits >>= 1) {
            uint32_t entering = 2 * distance + (bits & 1);
            distance = entering - lb_ky_weights[column];
            uint32_t ends = lb_ct_mask_u32(distance >> 31) & ~ended;
            ended |= ends;
            last_distance |= ends & entering;
            for (unsigned word = 0; word < LB_KY_WORDS; word++) {
                last_column[word] |= ends & lb_ky_columns[column][word];
            }
        }
    }
    /* The distance is negative at the magnitude's row, and at each below it. */
    uint32_t rows = 0;
    for (unsigned word = LB_KY_WORDS; word-- > 0;) {
#pragma GCC unroll 32
        for (unsigned bit = 32; bit-- > 0;) {
            last_distance = lb_ct_barrier_u32(last_distance - (last_column[word] >> bit & 1));
            rows += last_distance >> 31;
        }
    }
    LB_WIPE(last_column);
    return (rows - 1) & ended;
}

size_t lb_knuth_yao_ct(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size)
{
    size_t made = 0;
    for (; made < count && tape_size >= LB_KY_TAPE_PER_SAMPLE; made++) {
        uint32_t negative = (uint32_t)tape[LB_KY_COLUMNS / 8] >> LB_KY_COLUMNS % 8 & 1;
        out[made] = lb_ct_negate_if(walk(tape), negative);
        tape += LB_KY_TAPE_PER_SAMPLE;
        tape_size -= LB_KY_TAPE_PER_SAMPLE;
    }
    return made;
}
