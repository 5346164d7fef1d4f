#include <leakbench.h>

#include "ziggurat_round.h"

#define LIMBS LB_GAUSS_LIMBS
/* Groups of 8 are the fastest, and groups of 4 take less stack. */
#define GROUP_BITS (LB_ZIGGURAT_RECTANGLES < 8 || LIMBS > 2 ? 2u : 3u)
#define GROUP (1u << GROUP_BITS) /* rectangles */
#define GROUPS (LB_ZIGGURAT_RECTANGLES / GROUP)

typedef struct {
    uint32_t width, edges[2 * LIMBS]; /* the top, then the bottom */
} rectangle;

/* Make masks[chosen] all ones, and the others 0. */
static inline void choose(uint32_t *masks, unsigned count, uint32_t chosen)
{
    for (uint32_t i = 0; i < count; i++) {
        /* Without the barrier, the compiler may count the loop from the secret. */
        masks[i] = lb_ct_mask_u32(lb_ct_less_u31(lb_ct_barrier_u32(i) ^ chosen, 1));
    }
}

/* Read `count` runs of `size` words, which begin `stride` apart, and keep the chosen one. */
static inline void keep(uint32_t *restrict to, unsigned size, const uint32_t *from, unsigned stride,
                        const uint32_t *masks, unsigned count)
{
    for (unsigned word = 0; word < size; word++) {
        uint32_t kept = 0;
#pragma GCC unroll 8
        for (unsigned i = 0; i < count; i++) {
            kept |= masks[i] & from[i * stride + word];
        }
        to[word] = kept;
    }
}

/* Read every rectangle. Keep its group first, so that each edge is read only about once. Out of
 * line, this shares its stack with the Gaussian function. */
__attribute__((noinline)) static void look_up(rectangle *found, uint32_t index)
{
    uint32_t masks[GROUPS > GROUP ? GROUPS : GROUP], widths[GROUP], edges[(GROUP + 1) * LIMBS];
    choose(masks, GROUPS, index >> GROUP_BITS);
    keep(widths, GROUP, lb_ziggurat_widths + 1, GROUP, masks, GROUPS);
    keep(edges, (GROUP + 1) * LIMBS, (const uint32_t *)lb_ziggurat_heights, GROUP * LIMBS, masks,
         GROUPS);
    choose(masks, GROUP, index & (GROUP - 1));
    keep(&found->width, 1, widths, 1, masks, GROUP);
    keep(found->edges, 2 * LIMBS, edges, LIMBS, masks, GROUP);
    LB_WIPE(masks);
    LB_WIPE(widths);
    LB_WIPE(edges);
}

/* What the fast path would accept also passes the height test, so there is no fast path. */
static uint32_t whole_round(int32_t *candidate, const uint8_t **tape)
{
    lb_ziggurat_choice choice = lb_ziggurat_choose(tape);
    rectangle own;
    look_up(&own, choice.rectangle - 1);
    uint32_t x = lb_ziggurat_magnitude(own.width, tape), curve[LIMBS];
    *candidate = lb_ct_negate_if(x, choice.negative);
    lb_gauss_exp_squaring(curve, x);
    /* The barrier keeps the two conditions from becoming two branches. */
    uint32_t accepted =
        lb_ct_barrier_u32(lb_ziggurat_counts(x, choice.negative) &
                          lb_ziggurat_is_under(curve, own.edges + LIMBS, own.edges, tape));
    LB_WIPE(own);
    LB_WIPE(curve);
    LB_DECLASSIFY(accepted, "rounds are independent, so a rejection says nothing of a sample");
    return accepted;
}

size_t lb_ziggurat_isochronous(int32_t *out, size_t count, const uint8_t *tape, size_t tape_size)
{
    return lb_ziggurat_sample(out, count, tape, tape_size, whole_round);
}
