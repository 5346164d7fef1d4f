/* To compare a masked key with every entry would take a masked addition for each. Here each entry
 * is still read once, but only XORed in under a masked selector. Level by level, as in a binary
 * search, the selectors pick one entry for each sample, and one addition compares the key with it.
 */
#include "cdt_masked.h"
#include "lb_bytes.h"
#include "lb_wipe.h"
#include "masking.h"

#define BITS (64 * LB_CDT_WORDS)

/* The state of 32 samples, bitsliced. */
typedef struct {
    lb_masked key[BITS + 1];
    lb_masked addend[BITS + 1]; /* 2^BITS less the entry, so that a key at or above it carries */
    lb_masked
        selectors[1u << (LB_CDT_LEVELS - 1)]; /* one for each value of the bits found so far */
    lb_masked magnitude[LB_CDT_LEVELS + 1];
    lb_masked negative[LB_CDT_LEVELS + 1]; /* 1 or 0 */
    lb_masked sample[LB_MASK_LANES];
} block;

static LB_MASK_ONE_SHARE void read_keys(block *state, unsigned share, const uint8_t *tape,
                                        size_t count)
{
    uint32_t signs = LB_CDT_SIGN_FROM_KEY && share == 0 ? UINT32_MAX : 0;
    for (size_t i = 0; i < count; i++, tape += LB_CDT_TAPE_PER_SAMPLE) {
        for (unsigned bit = 0; bit < BITS; bit += 32) {
            state->key[bit + i].share[share] = lb_load_u32(tape + bit / 8);
        }
        signs ^= (tape[LB_CDT_SIGN_FROM_KEY ? 0 : BITS / 8] & 1u) << i;
    }
    state->negative[0].share[share] = signs;
    for (unsigned bit = 0; bit < BITS; bit += 32) {
        lb_mask_transpose(state->key + bit, share, 32);
    }
}

/* Scan the entries that decide one bit of the magnitude. Past the table's end, the addend is 0. */
static LB_MASK_ONE_SHARE void select_entries(block *state, unsigned share, unsigned level)
{
    for (unsigned bit = 0; bit < BITS; bit++) {
        state->addend[bit].share[share] = 0;
    }
    const lb_masked *selectors = state->selectors;
    for (size_t entry = (size_t)1 << level; entry < LB_CDT_DEPTH; entry += (size_t)2 << level) {
        uint32_t selector = selectors++->share[share], carry = 1;
        for (unsigned bit = 0; bit < BITS; bit += 32) {
            uint32_t limb = ~(uint32_t)(lb_cdt_table[entry][bit / 64] >> bit % 64) + carry;
            carry &= limb == 0;
            for (; limb; limb &= limb - 1) {
                state->addend[bit + (unsigned)__builtin_ctzl(limb)].share[share] ^= selector;
            }
        }
    }
}

static const uint32_t *find_magnitudes(block *state, const uint32_t *random)
{
    lb_masked *selectors = state->selectors;
    selectors[0].share[0] = UINT32_MAX;
    for (unsigned level = LB_CDT_LEVELS, known = 1; level-- > 0; known *= 2) {
        lb_masked *bit = state->magnitude + level;
        for (unsigned share = 0; share < 2; share++) {
            select_entries(state, share, level);
            lb_mask_clear();
        }
        random = lb_mask_add(bit, state->key, state->addend, BITS + 1, BITS, random);
        for (unsigned k = level ? known : 0; k-- > 0;) {
            random = lb_mask_and(selectors + 2 * k + 1, selectors + k, bit, random);
            lb_mask_xor(selectors + 2 * k, selectors + k, selectors + 2 * k + 1);
        }
    }
    return random;
}

/* Minus a number is its complement, plus 1. */
static const uint32_t *apply_signs(block *state, const uint32_t *random)
{
    for (unsigned bit = 0; bit <= LB_CDT_LEVELS; bit++) {
        lb_mask_xor(state->magnitude + bit, state->magnitude + bit, state->negative);
    }
    return lb_mask_add(state->sample, state->magnitude, state->negative, LB_CDT_LEVELS + 1, 0,
                       random);
}

static LB_MASK_ONE_SHARE void write_samples(int32_t *out, size_t count, block *state,
                                            unsigned share)
{
    for (unsigned bit = LB_CDT_LEVELS + 1; bit < 32; bit++) {
        state->sample[bit].share[share] = state->sample[LB_CDT_LEVELS].share[share];
    }
    lb_mask_transpose(state->sample, share, 32);
    for (size_t i = 0; i < count; i++) {
        out[i] = (int32_t)state->sample[i].share[share];
    }
}

size_t lb_cdt_masked(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size,
                     const uint32_t *random)
{
    size_t most = tape_size / LB_CDT_TAPE_PER_SAMPLE, total = count < most ? count : most;
    for (size_t made = 0; made < total; made += LB_MASK_LANES) {
        size_t lanes = total - made < LB_MASK_LANES ? total - made : LB_MASK_LANES;
        block state = {0};
        for (unsigned share = 0; share < 2; share++) {
            read_keys(&state, share, tape + share * tape_size + made * LB_CDT_TAPE_PER_SAMPLE,
                      lanes);
            lb_mask_clear();
        }
        random = apply_signs(&state, find_magnitudes(&state, random));
        for (unsigned share = 0; share < 2; share++) {
            write_samples(out + share * count + made, lanes, &state, share);
            lb_mask_clear();
        }
        LB_WIPE(state);
    }
    return total;
}
