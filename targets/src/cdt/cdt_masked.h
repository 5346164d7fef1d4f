/* The sampler of cdt.h with first-order masking, as masking.h describes it. */
#ifndef LB_CDT_MASKED_H
#define LB_CDT_MASKED_H

#include "cdt.h"

/* The random words that each 32 samples take, or fewer samples at the end. */
#define LB_CDT_MASKED_WORDS                                                                        \
    (LB_CDT_LEVELS * (64 * LB_CDT_WORDS + 1) + (1u << (LB_CDT_LEVELS - 1)) - 1)

/* `tape` has two Boolean shares of `tape_size` bytes, and `out` gets two of `count` samples, both
 * one after the other. The samples are those that lb_cdt_full_scan makes of the unshared tape. It
 * works on 32 at a time, so fewer cost as much. The stack holds 8 bytes for each entry of the
 * table, and 16 for each bit of a key. */
size_t lb_cdt_masked(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size,
                     const uint32_t *random);

#endif
