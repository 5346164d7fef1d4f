/* The parts of mlkem.h with first-order masking, as masking.h describes it.
 *
 * Each array holds two shares, one after the other. Those of a polynomial add up to it modulo 3329,
 * and those of bytes XOR to them. The caller supplies shares and `random` that are uniform and
 * fresh.
 *
 * Secret: every share. Ranges: shares of coefficients in [0, 3329), before and after.
 */
#ifndef LB_MLKEM_MASKED_H
#define LB_MLKEM_MASKED_H

#include "masking.h"
#include "mlkem.h"

/* SamplePolyCBD: algorithm 8. Ranges: `random` is uniform in [0, 3329). */
void lb_mlkem_cbd_masked(uint16_t poly[2 * LB_MLKEM_N], const uint8_t tape[2 * 64 * LB_MLKEM_ETA],
                         const uint16_t random[LB_MLKEM_N]);

/* NTT: algorithm 9, in place. */
void lb_mlkem_ntt_masked(uint16_t poly[2 * LB_MLKEM_N]);

/* The message of a decryption: ByteEncode of Compress, both to one bit. */
void lb_mlkem_decode_masked(uint8_t message[2 * 32], const uint16_t poly[2 * LB_MLKEM_N],
                            const uint32_t random[LB_MASK_DECODE_WORDS]);

#endif
