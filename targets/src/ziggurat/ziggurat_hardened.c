#include "ziggurat_round.h"

/* As published, zero skips the height test even in the top rectangle, which reaches past 1. Here
 * the top rectangle has no fast path, and zero may pass the test. */
static uint32_t round_vartime(int32_t *candidate, const uint8_t **tape)
{
    lb_ziggurat_choice choice = lb_ziggurat_choose(tape);
    uint32_t r = choice.rectangle, x = lb_ziggurat_magnitude(lb_ziggurat_widths[r], tape); // @width
    uint32_t counts = lb_ziggurat_counts(x, choice.negative);
    *candidate = lb_ct_negate_if(x, choice.negative);
    if (counts & lb_ct_less_u31(x, lb_ziggurat_widths[r - 1])) {
        return 1;
    }
    uint32_t curve[LB_GAUSS_LIMBS];
    lb_gauss_exp(curve, x);
    counts &= lb_ziggurat_is_under(curve, lb_ziggurat_heights[r], lb_ziggurat_heights[r - 1], tape);
    LB_WIPE(curve);
    return counts;
}

size_t lb_ziggurat_hardened_vartime(int32_t *out, size_t count, const uint8_t *tape,
                                    size_t tape_size)
{
    return lb_ziggurat_sample(out, count, tape, tape_size, round_vartime);
}
