#include "cdt_tape.h"
#include "merge_exchange.h"

/* An entry's tag is its magnitude. A sample's is SAMPLE + 2 * its place + its sign.
 *
 * Equal keys are ordered by tag. That puts an entry before a sample, and the last of repeated
 * entries last. As published, ties are left to a network that is not stable. */
#define SAMPLE (1u << 30)

typedef struct {
    uint64_t key[LB_CDT_WORDS];
    uint32_t tag;
    uint32_t value;
} record;

static inline void swap_if(uint32_t mask, uint32_t *a, uint32_t *b)
{
    uint32_t difference = mask & (*a ^ *b);
    *a ^= difference;
    *b ^= difference;
}

static inline void order_by_key(void *records, size_t i, size_t j)
{
    record *a = (record *)records + i, *b = (record *)records + j;
    uint32_t mask = lb_ct_mask_u32(lb_cdt_below(b->key, a->key, lb_ct_less_u31(b->tag, a->tag)));
    for (unsigned word = 0; word < LB_CDT_WORDS; word++) {
        uint64_t difference = lb_ct_widen_mask(mask) & (a->key[word] ^ b->key[word]);
        a->key[word] ^= difference;
        b->key[word] ^= difference;
    }
    swap_if(mask, &a->tag, &b->tag);
}

static inline void order_by_tag(void *records, size_t i, size_t j)
{
    record *a = (record *)records + i, *b = (record *)records + j;
    uint32_t mask = lb_ct_mask_u32(lb_ct_less_u31(b->tag, a->tag));
    swap_if(mask, &a->tag, &b->tag);
    swap_if(mask, &a->value, &b->value);
}

static void sample_batch(int32_t *out, size_t count, const uint8_t *tape)
{
    record records[LB_CDT_DEPTH + LB_CDT_BATCH];
    record *samples = records + LB_CDT_DEPTH;
    for (uint32_t i = 0; i < LB_CDT_DEPTH; i++) {
        for (unsigned word = 0; word < LB_CDT_WORDS; word++) {
            records[i].key[word] = lb_cdt_table[i][word];
        }
        records[i].tag = i;
    }
    for (uint32_t i = 0; i < count; i++, tape += LB_CDT_TAPE_PER_SAMPLE) {
        samples[i].tag = SAMPLE + 2 * i + lb_cdt_read(samples[i].key, tape);
    }
    lb_merge_exchange(records, LB_CDT_DEPTH + count, order_by_key);

    uint32_t magnitude = 0;
    for (size_t i = 0; i < LB_CDT_DEPTH + count; i++) {
        uint32_t is_sample = lb_ct_mask_u32(records[i].tag >> 30);
        records[i].value = magnitude = lb_ct_select_u32(is_sample, magnitude, records[i].tag);
    }

    /* The sign travels in the tag. As published, it is taken from another record's key. */
    lb_merge_exchange(records, LB_CDT_DEPTH + count, order_by_tag);
    for (size_t i = 0; i < count; i++) {
        out[i] = lb_ct_negate_if(samples[i].value, samples[i].tag & 1);
    }
    LB_WIPE(records);
}

size_t lb_cdt_merge_exchange(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size)
{
    size_t most = tape_size / LB_CDT_TAPE_PER_SAMPLE;
    count = count < most ? count : most;
    for (size_t made = 0; made < count; made += LB_CDT_BATCH) {
        size_t batch = count - made < LB_CDT_BATCH ? count - made : LB_CDT_BATCH;
        sample_batch(out + made, batch, tape + made * LB_CDT_TAPE_PER_SAMPLE);
    }
    return count;
}
