/* What both samplers share. Only the loop at the end branches on anything that a secret reaches. */
#ifndef LB_FALCON_ROUND_H
#define LB_FALCON_ROUND_H

#include <leakbench.h>

#include "falcon.h"
#include "lb_ct.h"
#include "lb_debug.h"

#define LB_FALCON_ONE (UINT64_C(1) << 63)

/* Return a b / 2^63, rounded down. Ranges: the result is below 2^64. */
static inline uint64_t lb_falcon_multiply(uint64_t a, uint64_t b)
{
    uint32_t a0 = (uint32_t)a, a1 = (uint32_t)(a >> 32), b0 = (uint32_t)b, b1 = (uint32_t)(b >> 32);
    uint64_t left =
        lb_ct_multiply_add(a1, b0, (uint32_t)(lb_ct_multiply_add(a0, b0, 0, 0) >> 32), 0);
    uint64_t right = lb_ct_multiply_add(a0, b1, (uint32_t)left, 0);
    uint64_t high = lb_ct_multiply_add(a1, b1, (uint32_t)(left >> 32), (uint32_t)(right >> 32));
    return high << 1 | (uint32_t)right >> 31;
}

/* Return a b. Ranges: it is below 2^64. */
static inline uint64_t lb_falcon_scale(uint64_t a, uint32_t b)
{
    uint64_t low = lb_ct_multiply_add((uint32_t)a, b, 0, 0);
    uint32_t high = lb_ct_barrier_u32((uint32_t)(a >> 32)) * b + (uint32_t)(low >> 32);
    return (uint64_t)high << 32 | (uint32_t)low;
}

/* Return a if `bit` is 1, and b if it is 0. */
static inline uint64_t lb_falcon_select(uint32_t bit, uint64_t a, uint64_t b)
{
    return b ^ (lb_ct_widen_mask(lb_ct_mask_u32(bit)) & (a ^ b));
}

static inline uint64_t lb_falcon_big_endian(const uint8_t bytes[8])
{
    uint64_t number = 0;
    for (unsigned i = 0; i < 8; i++) {
        number = number << 8 | bytes[i];
    }
    return number;
}

/* BaseSampler: return how many entries of the table are above a number of 72 bits. */
static inline uint32_t lb_falcon_base_sampler(const uint8_t bytes[9])
{
    uint64_t low = lb_falcon_big_endian(bytes + 1);
    uint32_t above = 0;
    for (unsigned i = 0; i < LB_FALCON_DEPTH; i++) {
        uint32_t borrow = lb_ct_borrow_u64(low, lb_falcon_table_low[i], 0);
        above += lb_ct_less_u31(bytes[0], lb_falcon_table_high[i] + borrow);
    }
    return above;
}

/* BerExp: return 1 with the chance (factor / 2^63) exp(-x / 2^56), and otherwise 0. */
static inline uint32_t lb_falcon_ber_exp(uint64_t x, uint64_t factor, const uint8_t bytes[8])
{
    uint32_t twos = (uint32_t)(lb_falcon_multiply(x, LB_FALCON_LOG2_E) >> 56);
    uint64_t rest = (x - lb_falcon_scale(LB_FALCON_LN_2, twos)) << 7, y = lb_falcon_series[0];
    for (unsigned i = 1; i < LB_FALCON_TERMS; i++) {
        y = lb_falcon_series[i] - lb_falcon_multiply(rest, y);
    }
    uint64_t chance = 2 * lb_falcon_multiply(factor, y) - 1;

    /* A shift of 64 bits by a variable may branch, so each power of two is tried under a mask. */
    twos |= lb_ct_mask_u32(lb_ct_less_u31(63, twos));
    for (unsigned step = 1; step < 64; step *= 2, twos >>= 1) {
        chance = lb_falcon_select(twos & 1, chance >> step, chance);
    }
    return lb_ct_borrow_u64(lb_falcon_big_endian(bytes), chance, 0);
}

/* Write a candidate for the centre fraction / 2^48. Return 1 if it is accepted, and otherwise 0. */
static inline uint32_t lb_falcon_round(int32_t *candidate, uint64_t fraction,
                                       uint64_t inverse_sigma, uint64_t factor, const uint8_t *tape)
{
    uint32_t base = lb_falcon_base_sampler(tape), above = tape[9] & 1u;
    *candidate = (int32_t)above + lb_ct_negate_if(base, above ^ 1);

    /* x = (distance / sigma)^2 / 2 - base^2 / (2 sigma_max^2). Only rounding makes it negative. */
    uint64_t gap = lb_falcon_select(above, (UINT64_C(1) << 48) - fraction, fraction);
    uint64_t ratio = lb_falcon_multiply((((uint64_t)base << 48) + gap) << 11, inverse_sigma);
    uint64_t x = lb_falcon_multiply(ratio, ratio) - lb_falcon_scale(LB_FALCON_SCALE, base * base);
    return lb_falcon_ber_exp(lb_falcon_select((uint32_t)(x >> 63), 0, x), factor, tape + 10);
}

/* Run rounds. `factor_of` gives what the chance of acceptance is multiplied by, times 2^63. */
static inline size_t lb_falcon_sample(int32_t *out, size_t count, const int64_t *centres,
                                      const uint64_t *inverse_sigmas, const uint8_t *tape,
                                      size_t tape_size,
                                      uint64_t (*factor_of)(uint64_t inverse_sigma))
{
    LB_ASSERT_RANGE(inverse_sigmas, count, LB_FALCON_INVERSE_SIGMA_MAX,
                    LB_FALCON_INVERSE_SIGMA_MIN + 1);
    size_t made = 0;
    for (; made < count && tape_size >= LB_FALCON_TAPE_PER_ROUND;
         tape += LB_FALCON_TAPE_PER_ROUND, tape_size -= LB_FALCON_TAPE_PER_ROUND) {
        uint64_t fraction = (uint64_t)centres[made] << 16 >> 16,
                 inverse_sigma = inverse_sigmas[made];
        int32_t candidate;
        uint32_t accepted =
            lb_falcon_round(&candidate, fraction, inverse_sigma, factor_of(inverse_sigma), tape);
        LB_DECLASSIFY(accepted, "every round is as likely to be accepted, whatever the secrets");
        if (accepted) {
            out[made] = candidate + (int32_t)(centres[made] >> 48);
            made++;
        }
    }
    return made;
}

#endif
