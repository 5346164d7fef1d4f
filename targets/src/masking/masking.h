/* Gadgets for masking at the first order, with two shares.
 *
 * A core leaks the distance between values that follow one another in a register or on a bus, and
 * a C compiler decides which do. So shares are handled in only two ways:
 *
 *   - The gadgets on one word see both shares. On a Cortex-M they are those of masking_thumb.S, and
 *     leave nothing of a share or a random word in the core. Elsewhere they are those of
 *     masking_portable.c, in which no value depends on a secret, but the shares may meet.
 *   - A function marked LB_MASK_ONE_SHARE sees one share, and each call of it is followed by
 *     lb_mask_clear.
 *
 * All other code only passes pointers. Build all the files of this folder, for any processor.
 *
 * A gadget takes fresh, uniform words at `random`, and returns the first that it did not use. No
 * gadget needs its inputs to be shared independently of each other, so they compose without
 * refreshing: Cassiers and Standaert call that probe-isolating non-interference. Two samples of a
 * trace, taken together, still reveal the secret.
 *
 * Secret: every share. Public: the counts and moduli. No branch or address depends on a secret.
 */
#ifndef LB_MASKING_H
#define LB_MASKING_H

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define LB_MASK_THUMB
#endif

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

#define LB_MASK_ONE_SHARE __attribute__((noinline))
#define LB_MASK_LANES 32u

/* A word in two shares, whose XOR it is. Numbers are bitsliced: an array of these words holds 32
 * numbers, and bit i of word j is bit j of number i. */
typedef struct {
    uint32_t share[2];
} lb_masked;

/* On a Cortex-M, overwrite what the last function may have left: the registers that a caller does
 * not keep, the ports, the buses, and 128 bytes of stack. Elsewhere, do nothing. */
void lb_mask_clear(void);

/* Give x new shares, with one random word. */
const uint32_t *lb_mask_refresh(lb_masked *x, const uint32_t *random);

/* z = x XOR y. `z` may be either operand. */
void lb_mask_xor(lb_masked *z, const lb_masked *x, const lb_masked *y);

/* z = x AND y, with one random word. `z` may be either operand. */
const uint32_t *lb_mask_and(lb_masked *z, const lb_masked *x, const lb_masked *y,
                            const uint32_t *random);

/* carry = the majority of carry, x and y, with one random word. */
const uint32_t *lb_mask_carry(lb_masked *carry, const lb_masked *x, const lb_masked *y,
                              const uint32_t *random);

/* Add bitsliced numbers of `bits` words, with bits - 1 random words. `sum` gets the words from
 * `lowest` up, and overlaps neither operand. Ranges: lowest < bits. */
const uint32_t *lb_mask_add(lb_masked *sum, const lb_masked *x, const lb_masked *y, unsigned bits,
                            unsigned lowest, const uint32_t *random);

/* Transpose one share of `size` words, as a square of bits or, if `size` is 16, as two side by
 * side. That slices numbers, and undoes it. Call it only within LB_MASK_ONE_SHARE. Ranges: size is
 * 16 or 32. */
void lb_mask_transpose(lb_masked *words, unsigned share, unsigned size);

/* Convert 32 numbers from arithmetic shares modulo 2^16, one array after the other, to Boolean
 * ones, with 15 random words. `bits` gets the 16 - lowest top words of the bitsliced numbers.
 * Ranges: lowest < 16. */
const uint32_t *lb_mask_a2b(lb_masked *bits, const uint16_t shares[2 * LB_MASK_LANES],
                            unsigned lowest, const uint32_t *random);

/* Convert `count` values from Boolean shares to arithmetic ones modulo q, both one array after the
 * other. Bit j of a value counts as weights[j], so powers of two give the value itself. `sums`
 * overlaps no input. Ranges: count is even; 1 <= bits <= 16; q <= 2^15; weights in [0, q); `random`
 * has `count` fresh numbers that are uniform in [0, q). */
void lb_mask_b2a(uint16_t *sums, const uint16_t *values, size_t count, const uint16_t *weights,
                 unsigned bits, uint32_t q, const uint16_t *random);

/* Decode 256 coefficients in arithmetic shares modulo q to a message in Boolean shares, both one
 * array after the other. Bit i % 8 of byte i / 8 is 1 if coefficient i is between q/4 and 3q/4.
 * Ranges: q is odd and below 2^13; shares in [0, q). */
#define LB_MASK_DECODE_WORDS 120u
void lb_mask_decode(uint8_t message[2 * 32], const uint16_t shares[2 * 256], uint32_t q,
                    const uint32_t random[LB_MASK_DECODE_WORDS]);

#endif
#endif
