/* SamplerZ of Falcon: algorithms 12 to 15 of its specification, version 1.2 (2020), after Howe,
 * Prest, Ricosset and Rossi, "Isochronous Gaussian Sampling" (2020). It computes in fixed point,
 * with no floating point, no division, and no integer wider than 64 bits.
 *
 * Each writes up to `count` samples, and returns how many: fewer only if the tape ran out. Sample i
 * has the centre centres[i] / 2^48, and the standard deviation 2^63 / inverse_sigmas[i].
 *
 * A round takes LB_FALCON_TAPE_PER_ROUND bytes: 9 for the base sampler, one whose lowest bit is the
 * side, and 8 for BerExp. Numbers are big-endian, as in the specification's test vectors. Its
 * BerExp stops reading at the first byte that decides. That tells of the output, since a candidate
 * whose chance is under 1/256 is never accepted by one byte. Here all 8 are always read.
 *
 * Secret: the centres, the deviations, the tape, the samples. Public: count, tape_size, the return
 * value. Ranges: inverse_sigmas from LB_FALCON_INVERSE_SIGMA_MAX to LB_FALCON_INVERSE_SIGMA_MIN.
 */
#ifndef LB_FALCON_H
#define LB_FALCON_H

#include <stddef.h>
#include <stdint.h>

#include "falcon_table.h"

#define LB_FALCON_TAPE_PER_ROUND 18u

/* Branches and addresses depend only on which rounds are accepted. That is independent of the
 * samples, the centres and the deviations. */
size_t lb_falcon_samplerz(int32_t *out, size_t count, const int64_t *centres,
                          const uint64_t *inverse_sigmas, const uint8_t *tape, size_t tape_size);

/* The same distribution, without the factor sigma_min / sigma in the chance of acceptance. So the
 * number of rounds reveals sigma, from which Fouque, Kirchner, Tibouchi, Wallet and Yu recover the
 * key. It declassifies the same bit, wrongly: only the check `isochrony` tells the two apart. */
size_t lb_falcon_samplerz_vartime(int32_t *out, size_t count, const int64_t *centres,
                                  const uint64_t *inverse_sigmas, const uint8_t *tape,
                                  size_t tape_size);

#endif
