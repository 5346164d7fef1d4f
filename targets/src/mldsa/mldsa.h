/* Parts of ML-DSA (FIPS 204), in Z_8380417[x]/(x^256 + 1).
 *
 * But for the one marked _vartime, no address or division depends on a secret, and no branch on
 * more than the sampler's rejections. Long products go through lb_ct_multiply_add.
 *
 * Secret: every coefficient, the tape. Public: gamma2, count, tape_size, the return value.
 */
#ifndef LB_MLDSA_H
#define LB_MLDSA_H

#include <stddef.h>
#include <stdint.h>

#define LB_MLDSA_N 256u
#define LB_MLDSA_Q 8380417u
#define LB_MLDSA_GAMMA2_44 ((LB_MLDSA_Q - 1) / 88)
#define LB_MLDSA_GAMMA2_65 ((LB_MLDSA_Q - 1) / 32) /* and of ML-DSA-87 */

#ifndef LB_MLDSA_ETA
#define LB_MLDSA_ETA 2 /* or 4 */
#endif

/* NTT and its inverse: algorithms 41 and 42, in place. Ranges: [0, q), before and after. */
void lb_mldsa_ntt(uint32_t poly[LB_MLDSA_N]);
void lb_mldsa_ntt_inverse(uint32_t poly[LB_MLDSA_N]);

/* Decompose each coefficient as 2 gamma2 high + low: algorithm 36. `high` may be `poly`.
 * Ranges: poly in [0, q); gamma2 is LB_MLDSA_GAMMA2_44 or LB_MLDSA_GAMMA2_65. */
void lb_mldsa_decompose(uint32_t high[LB_MLDSA_N], int32_t low[LB_MLDSA_N],
                        const uint32_t poly[LB_MLDSA_N], uint32_t gamma2);

/* The same with a division, as the algorithm reads. No compiler can replace a division by an
 * argument, so on most processors time reveals the coefficients' sizes. */
void lb_mldsa_decompose_vartime(uint32_t high[LB_MLDSA_N], int32_t low[LB_MLDSA_N],
                                const uint32_t poly[LB_MLDSA_N], uint32_t gamma2);

/* RejBoundedPoly: algorithm 31, with the output of its SHAKE256 as the tape. It writes up to
 * `count` coefficients in [-eta, eta], and returns how many: fewer only if the tape ran out. Time
 * shows which half-bytes are rejected, and that is independent of the coefficients. */
size_t lb_mldsa_sample_eta(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size);

#endif
