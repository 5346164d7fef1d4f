/* From arithmetic shares to Boolean ones, and the decoder that is built on that. */
#include "lb_bytes.h"
#include "lb_debug.h"
#include "lb_wipe.h"
#include "masking.h"

#define BITS 16u
#define COEFFICIENTS 256u
#define BLOCKS (COEFFICIENTS / LB_MASK_LANES)

/* Make `values` one share of the bitsliced numbers, whose other share is zero. */
static LB_MASK_ONE_SHARE void slice(lb_masked words[BITS], unsigned share,
                                    const uint16_t values[LB_MASK_LANES])
{
    for (unsigned i = 0; i < BITS; i++) {
        words[i].share[share] = values[i] | (uint32_t)values[i + BITS] << BITS;
        words[i].share[1 - share] = 0;
    }
    lb_mask_transpose(words, share, BITS);
}

/* Each arithmetic share is a Boolean sharing of itself, and their masked sum is the number. */
const uint32_t *lb_mask_a2b(lb_masked *bits, const uint16_t shares[2 * LB_MASK_LANES],
                            unsigned lowest, const uint32_t *random)
{
    lb_masked terms[2][BITS];
    for (unsigned share = 0; share < 2; share++) {
        slice(terms[share], share, shares + share * LB_MASK_LANES);
        lb_mask_clear();
    }
    random = lb_mask_add(bits, terms[0], terms[1], BITS, lowest, random);
    LB_WIPE(terms);
    return random;
}

static LB_MASK_ONE_SHARE void scale(uint16_t *scaled, const uint16_t *values, uint32_t reciprocal,
                                    uint32_t offset)
{
    for (unsigned i = 0; i < LB_MASK_LANES; i++) {
        scaled[i] = (uint16_t)((values[i] * reciprocal >> BITS) + offset);
    }
}

static LB_MASK_ONE_SHARE void store(uint8_t *message, const lb_masked words[BLOCKS], unsigned share)
{
    for (unsigned block = 0; block < BLOCKS; block++) {
        lb_store_u32(message + 4 * block, words[block].share[share]);
    }
}

/* Each share is scaled from the modulus q to 2^16, and a quarter of that is added, so that the top
 * bit of the sum is the message's. Rounding takes from 0 to 1.125 off each share, and 1 is given
 * back. That error cannot change the bit: no coefficient is within 2^16 / 4q > 2 of a threshold. */
void lb_mask_decode(uint8_t message[2 * 32], const uint16_t shares[2 * COEFFICIENTS], uint32_t q,
                    const uint32_t random[LB_MASK_DECODE_WORDS])
{
    LB_ASSERT(q % 2 == 1 && q < 1u << 13);
    LB_ASSERT_RANGE(shares, 2 * COEFFICIENTS, 0, q);
    const uint32_t reciprocal = UINT32_MAX / q, offsets[2] = {1u << (BITS - 2), 1};
    uint16_t scaled[2 * LB_MASK_LANES];
    lb_masked decoded[BLOCKS];
    for (unsigned block = 0; block < BLOCKS; block++, shares += LB_MASK_LANES) {
        for (unsigned share = 0; share < 2; share++) {
            scale(scaled + share * LB_MASK_LANES, shares + share * COEFFICIENTS, reciprocal,
                  offsets[share]);
            lb_mask_clear();
        }
        random = lb_mask_a2b(decoded + block, scaled, BITS - 1, random);
    }
    for (unsigned share = 0; share < 2; share++) {
        store(message + 32 * share, decoded, share);
        lb_mask_clear();
    }
    LB_WIPE(scaled);
    LB_WIPE(decoded);
}
