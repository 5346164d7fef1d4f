/* What the samplers share: reading the tape, and giving a magnitude its sign, in constant time. */
#ifndef LB_CDT_TAPE_H
#define LB_CDT_TAPE_H

#include "cdt.h"
#include "lb_ct.h"

static inline size_t lb_cdt_sample(int32_t *out, size_t count, const uint8_t *tape,
                                   size_t tape_size, uint32_t (*magnitude_of)(uint64_t key))
{
    size_t made = 0;
    for (; made < count && tape_size >= LB_CDT_TAPE_PER_SAMPLE; made++) {
        uint64_t key = 0;
        for (int i = 7; i >= 0; i--) {
            key = key << 8 | tape[i];
        }
        out[made] = lb_ct_negate_if(magnitude_of(key), tape[8] & 1u);
        tape += LB_CDT_TAPE_PER_SAMPLE;
        tape_size -= LB_CDT_TAPE_PER_SAMPLE;
    }
    return made;
}

#endif
