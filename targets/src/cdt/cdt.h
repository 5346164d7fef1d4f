/* Discrete Gaussian samplers on a cumulative distribution table: sigma = 8.5, 64-bit keys.
 *
 * Each writes up to `count` samples, in [-77, 77], and returns how many: fewer only if the tape
 * ran out. A sample takes 9 bytes of tape: a little-endian key, then a byte whose lowest bit is the
 * sign. Its magnitude is the largest i with lb_cdt_table[i] <= key.
 *
 * Secret: the tape, the samples. Public: count, tape_size, the return value.
 */
#ifndef LB_CDT_H
#define LB_CDT_H

#include <stddef.h>
#include <stdint.h>

#define LB_CDT_TAPE_PER_SAMPLE 9

/* The textbook search. Its branches and table addresses reveal the magnitude. */
size_t lb_cdt_binary_search_vartime(int32_t *out, size_t count, const uint8_t *tape,
                                    size_t tape_size);

/* Compares the key with every entry. No branch or address depends on the tape. */
size_t lb_cdt_full_scan(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size);

#endif
