/* What the samplers share: reading the tape, and giving a magnitude its sign, in constant time. */
#ifndef LB_CDT_TAPE_H
#define LB_CDT_TAPE_H

#include "cdt.h"
#include "lb_bytes.h"
#include "lb_ct.h"
#include "lb_wipe.h"

/* Read one sample's key. Return 1 if the sample is negative, and 0 otherwise. */
static inline uint32_t lb_cdt_read(uint64_t key[LB_CDT_WORDS], const uint8_t *tape)
{
    for (unsigned i = 0; i < LB_CDT_WORDS; i++) {
        key[i] = lb_load_u64(tape + 8 * i);
    }
    return (LB_CDT_SIGN_FROM_KEY ? ~(uint32_t)tape[0] : tape[8 * LB_CDT_WORDS]) & 1u;
}

/* Return 1 if a < b + or_equal, and 0 otherwise. */
static inline uint32_t lb_cdt_below(const uint64_t *a, const uint64_t *b, uint32_t or_equal)
{
    uint32_t borrow = or_equal;
    for (unsigned i = 0; i < LB_CDT_WORDS; i++) {
        borrow = lb_ct_borrow_u64(a[i], b[i], borrow);
    }
    return borrow;
}

static inline size_t lb_cdt_sample(int32_t *out, size_t count, const uint8_t *tape,
                                   size_t tape_size, uint32_t (*magnitude_of)(const uint64_t *key))
{
    size_t made = 0;
    uint64_t key[LB_CDT_WORDS];
    for (; made < count && tape_size >= LB_CDT_TAPE_PER_SAMPLE; made++) {
        uint32_t negative = lb_cdt_read(key, tape);
        out[made] = lb_ct_negate_if(magnitude_of(key), negative);
        tape += LB_CDT_TAPE_PER_SAMPLE;
        tape_size -= LB_CDT_TAPE_PER_SAMPLE;
    }
    LB_WIPE(key);
    return made;
}

#endif
