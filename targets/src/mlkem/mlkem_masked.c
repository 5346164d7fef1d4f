#include "mlkem_masked.h"
#include "lb_wipe.h"
#include "masking.h"

#define BITS (2 * LB_MLKEM_ETA) /* of a sample */

static LB_MASK_ONE_SHARE void unpack(uint16_t values[LB_MLKEM_N], const uint8_t *tape)
{
    for (unsigned i = 0; i < LB_MLKEM_N; i += 4, tape += LB_MLKEM_ETA) {
        uint32_t bits = 0;
        for (unsigned j = 0; j < LB_MLKEM_ETA; j++) {
            bits |= (uint32_t)tape[j] << 8 * j;
        }
        for (unsigned j = 0; j < 4; j++, bits >>= BITS) {
            values[i + j] = bits & ((1u << BITS) - 1);
        }
    }
}

/* A sample is the sum of its bits, of which half count as 1 and half as -1. */
void lb_mlkem_cbd_masked(uint16_t poly[2 * LB_MLKEM_N], const uint8_t tape[2 * 64 * LB_MLKEM_ETA],
                         const uint16_t random[LB_MLKEM_N])
{
    uint16_t values[2 * LB_MLKEM_N], weights[BITS];
    for (unsigned j = 0; j < BITS; j++) {
        weights[j] = j < LB_MLKEM_ETA ? 1 : LB_MLKEM_Q - 1;
    }
    for (unsigned share = 0; share < 2; share++) {
        unpack(values + share * LB_MLKEM_N, tape + share * 64 * LB_MLKEM_ETA);
        lb_mask_clear();
    }
    lb_mask_b2a(poly, values, LB_MLKEM_N, weights, BITS, LB_MLKEM_Q, random);
    LB_WIPE(values);
}

static LB_MASK_ONE_SHARE void transform(uint16_t share[LB_MLKEM_N])
{
    lb_mlkem_ntt(share);
}

/* The transform is linear, so each share is transformed alone. */
void lb_mlkem_ntt_masked(uint16_t poly[2 * LB_MLKEM_N])
{
    for (unsigned share = 0; share < 2; share++) {
        transform(poly + share * LB_MLKEM_N);
        lb_mask_clear();
    }
}

void lb_mlkem_decode_masked(uint8_t message[2 * 32], const uint16_t poly[2 * LB_MLKEM_N],
                            const uint32_t random[LB_MASK_DECODE_WORDS])
{
    lb_mask_decode(message, poly, LB_MLKEM_Q, random);
}
