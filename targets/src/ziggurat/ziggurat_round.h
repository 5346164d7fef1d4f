/* What the samplers share: the parts of a round. None has a secret branch or address. */
#ifndef LB_ZIGGURAT_ROUND_H
#define LB_ZIGGURAT_ROUND_H

#include "lb_bytes.h"
#include "lb_limbs.h"
#include "lb_wipe.h"
#include "ziggurat.h"
#include "ziggurat_table.h"

typedef struct {
    uint32_t rectangle; /* from 1 */
    uint32_t negative, coin;
} lb_ziggurat_choice;

static inline lb_ziggurat_choice lb_ziggurat_choose(const uint8_t **tape)
{
    const uint8_t *bytes = *tape;
    *tape += 2;
    return (lb_ziggurat_choice){1 + (bytes[0] & (LB_ZIGGURAT_RECTANGLES - 1)), bytes[1] & 1u,
                                bytes[1] >> 1 & 1u};
}

static inline void lb_ziggurat_fraction(uint32_t fraction[LB_GAUSS_LIMBS], const uint8_t **tape)
{
    for (unsigned i = 0; i < LB_GAUSS_LIMBS; i++, *tape += 4) {
        fraction[i] = lb_load_u32(*tape);
    }
}

/* Return a magnitude below `width`. */
static inline uint32_t lb_ziggurat_magnitude(uint32_t width, const uint8_t **tape)
{
    uint32_t fraction[LB_GAUSS_LIMBS];
    lb_ziggurat_fraction(fraction, tape);
    uint32_t magnitude = lb_limbs_scale(fraction, fraction, width, LB_GAUSS_LIMBS);
    LB_WIPE(fraction);
    return magnitude;
}

/* Return 1 if a random height from `bottom` to `top` is under `curve`, and 0 otherwise. The top
 * rectangle reaches past 1, so the sum can carry. As published, the product is not scaled back. */
static inline uint32_t lb_ziggurat_is_under(const uint32_t *curve, const uint32_t *bottom,
                                            const uint32_t *top, const uint8_t **tape)
{
    uint32_t fraction[LB_GAUSS_LIMBS], span[LB_GAUSS_LIMBS], product[2 * LB_GAUSS_LIMBS];
    uint32_t *height = product + LB_GAUSS_LIMBS;
    lb_ziggurat_fraction(fraction, tape);
    lb_limbs_subtract(span, top, bottom, LB_GAUSS_LIMBS);
    lb_limbs_multiply(product, span, LB_GAUSS_LIMBS, fraction, LB_GAUSS_LIMBS);
    uint32_t past_one = lb_limbs_add(height, height, bottom, LB_GAUSS_LIMBS);
    uint32_t under = lb_limbs_subtract(height, height, curve, LB_GAUSS_LIMBS) & ~past_one;
    LB_WIPE(fraction);
    LB_WIPE(span);
    LB_WIPE(product);
    return under;
}

/* Both signs give zero, so only one may count. Return 1 if this pair does, and 0 otherwise. */
static inline uint32_t lb_ziggurat_counts(uint32_t magnitude, uint32_t negative)
{
    return negative | (1 ^ lb_ct_is_zero_u32(magnitude));
}

/* Run rounds. `round` writes a candidate, and returns whether it is accepted. */
static inline size_t lb_ziggurat_sample(int32_t *out, size_t count, const uint8_t *tape,
                                        size_t tape_size,
                                        uint32_t (*round)(int32_t *candidate, const uint8_t **tape))
{
    const uint8_t *end = tape + tape_size;
    size_t made = 0;
    while (made < count && (size_t)(end - tape) >= LB_ZIGGURAT_TAPE_PER_ROUND) {
        int32_t candidate;
        if (round(&candidate, &tape)) {
            out[made++] = candidate;
        }
    }
    return made;
}

#endif
