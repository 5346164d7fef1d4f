/* What the samplers that stop early share: taking as many bits from the tape as a walk needs. */
#ifndef LB_KNUTH_YAO_BITS_H
#define LB_KNUTH_YAO_BITS_H

#include "knuth_yao.h"

typedef struct {
    const uint8_t *next;
    uint32_t buffer, held;
} lb_ky_bits;

/* Ranges: count <= 8. */
static inline uint32_t lb_ky_take_vartime(lb_ky_bits *bits, uint32_t count)
{
    if (bits->held < count) {
        bits->buffer |= (uint32_t)*bits->next++ << bits->held;
        bits->held += 8;
    }
    uint32_t taken = bits->buffer & ((1u << count) - 1);
    bits->buffer >>= count;
    bits->held -= count;
    return taken;
}

static inline size_t lb_ky_sample_vartime(int32_t *out, size_t count, const uint8_t *tape,
                                          size_t tape_size, int32_t (*walk)(lb_ky_bits *bits))
{
    lb_ky_bits bits = {tape, 0, 0};
    size_t made = 0;
    for (; made < count && (size_t)(tape + tape_size - bits.next) >= LB_KY_TAPE_PER_SAMPLE;
         made++) {
        int32_t magnitude = walk(&bits);
        out[made] = lb_ky_take_vartime(&bits, 1) ? -magnitude : magnitude;
    }
    return made;
}

#endif
