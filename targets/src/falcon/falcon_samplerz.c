#include "falcon_round.h"

/* The chance of acceptance would grow with sigma, and sigma_min / sigma cancels that. */
static uint64_t levelling_factor(uint64_t inverse_sigma)
{
    return lb_falcon_multiply(LB_FALCON_SIGMA_MIN, inverse_sigma);
}

size_t lb_falcon_samplerz(int32_t *out, size_t count, const int64_t *centres,
                          const uint64_t *inverse_sigmas, const uint8_t *tape, size_t tape_size)
{
    return lb_falcon_sample(out, count, centres, inverse_sigmas, tape, tape_size, levelling_factor);
}
