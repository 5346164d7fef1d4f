/* Ring-LWE encryption of 256 bits in Z_7681[x]/(x^256 + 1): Liu, Azarderakhsh, Kim and Seo,
 * "Efficient Implementation of Ring-LWE Encryption on High-end IoT Platform" (2016). It resists
 * chosen plaintexts only, and about 0.88% of messages decrypt wrongly.
 *
 * The three forms can be linked into one program:
 *   rlwe.c and rlwe_ct.c, in which no branch or address depends on a secret;
 *   rlwe_vartime.c and rlwe_published.c, whose sampler and coding have secret ones;
 *   rlwe_masked.c, with the folder masking, which decrypts with a key in two shares.
 * With LB_RLWE_NEON defined, the ring's arithmetic is that of ntt_neon.c, and else of ntt_sams2.c.
 *
 * Keys and ciphertexts are in the NTT domain, with coefficients in [0, 7681). Coefficient i carries
 * bit i % 8 of byte i / 8. No output may overlap an input.
 *
 * Secret: the tapes, r2, the message. Public: a, p, c1, c2.
 */
#ifndef LB_RLWE_H
#define LB_RLWE_H

#include "knuth_yao.h"
#include "ntt.h"

#define LB_RLWE_MESSAGE (LB_NTT_N / 8)
#define LB_RLWE_TAPE_PER_POLY (LB_NTT_N * LB_KY_TAPE_PER_SAMPLE)

typedef uint16_t lb_rlwe_poly[LB_NTT_N];

/* p = r1 - a r2. The tape gives r2, then r1. */
void lb_rlwe_keygen(lb_rlwe_poly p, lb_rlwe_poly r2, const lb_rlwe_poly a,
                    const uint8_t tape[2 * LB_RLWE_TAPE_PER_POLY]);

/* c1 = a e1 + e2, and c2 = p e1 + e3 + 3840 message. The tape gives e1, e2, then e3. */
void lb_rlwe_encrypt(lb_rlwe_poly c1, lb_rlwe_poly c2, const lb_rlwe_poly a, const lb_rlwe_poly p,
                     const uint8_t message[LB_RLWE_MESSAGE],
                     const uint8_t tape[3 * LB_RLWE_TAPE_PER_POLY]);

/* A coefficient of r2 c1 + c2 in [1921, 5760] is a one. */
void lb_rlwe_decrypt(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly c1, const lb_rlwe_poly c2,
                     const lb_rlwe_poly r2);

/* The same three as published. Time reveals the noise and the message. */
void lb_rlwe_keygen_vartime(lb_rlwe_poly p, lb_rlwe_poly r2, const lb_rlwe_poly a,
                            const uint8_t tape[2 * LB_RLWE_TAPE_PER_POLY]);
void lb_rlwe_encrypt_vartime(lb_rlwe_poly c1, lb_rlwe_poly c2, const lb_rlwe_poly a,
                             const lb_rlwe_poly p, const uint8_t message[LB_RLWE_MESSAGE],
                             const uint8_t tape[3 * LB_RLWE_TAPE_PER_POLY]);
void lb_rlwe_decrypt_vartime(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly c1,
                             const lb_rlwe_poly c2, const lb_rlwe_poly r2);

/* Decrypt with a key in two fresh additive shares, to a message in two Boolean shares, both one
 * after the other, as masking.h describes it. `random` is uniform and fresh. Where c1 is 0, both
 * shares of the product are, and the key does not enter it. */
#define LB_RLWE_MASKED_WORDS 120u
void lb_rlwe_decrypt_masked(uint8_t message[2 * LB_RLWE_MESSAGE], const lb_rlwe_poly c1,
                            const lb_rlwe_poly c2, const uint16_t r2[2 * LB_NTT_N],
                            const uint32_t random[LB_RLWE_MASKED_WORDS]);

/* The sampler and the coding of rlwe_ct.c, and those of rlwe_published.c. */
#define LB_RLWE_BLOCK 32u
void lb_rlwe_noise(uint16_t out[LB_RLWE_BLOCK],
                   const uint8_t tape[LB_RLWE_BLOCK * LB_KY_TAPE_PER_SAMPLE]);
void lb_rlwe_add_message(lb_rlwe_poly poly, const uint8_t message[LB_RLWE_MESSAGE]);
void lb_rlwe_decode(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly poly);
void lb_rlwe_noise_vartime(uint16_t out[LB_RLWE_BLOCK],
                           const uint8_t tape[LB_RLWE_BLOCK * LB_KY_TAPE_PER_SAMPLE]);
void lb_rlwe_add_message_vartime(lb_rlwe_poly poly, const uint8_t message[LB_RLWE_MESSAGE]);
void lb_rlwe_decode_vartime(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly poly);

#endif
