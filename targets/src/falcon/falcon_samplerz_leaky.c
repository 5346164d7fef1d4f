#include "falcon_round.h"

static uint64_t no_factor(uint64_t inverse_sigma)
{
    (void)inverse_sigma;
    return LB_FALCON_ONE;
}

size_t lb_falcon_samplerz_vartime(int32_t *out, size_t count, const int64_t *centres,
                                  const uint64_t *inverse_sigmas, const uint8_t *tape,
                                  size_t tape_size)
{
    return lb_falcon_sample(out, count, centres, inverse_sigmas, tape, tape_size, no_factor);
}
