#include "lb_shuffle.h"
#include "lb_wipe.h"
#include "ntt_steps.h"

/* Fill `order` with a permutation of [0, count), by Fisher and Yates. Return the next random word.
 */
static const uint16_t *shuffle(uint8_t *order, unsigned count, const uint16_t *random)
{
    for (unsigned last = 0; last < count; last++) {
        uint32_t other = lb_shuffle_place(random[last], last);
        order[last] = (uint8_t)last;
        order[last] = order[other];
        order[other] = (uint8_t)last;
    }
    return random + count;
}

/* The bit reversal is shuffled too, so it goes through a copy, which the first layer reads. */
static const uint16_t *layers(uint16_t poly[LB_NTT_N], const uint16_t *from, const uint16_t *roots,
                              const uint16_t *random)
{
    uint8_t order[LB_NTT_N / 2];
    for (unsigned half = 1; half < LB_NTT_N; half *= 2, from = poly) {
        random = shuffle(order, LB_NTT_N / 2, random);
        for (unsigned step = 0; step < LB_NTT_N / 2; step++) {
            unsigned j = order[step] & (half - 1), k = 2 * order[step] - j;
            lb_ntt_butterfly(poly + k, from + k, half, roots[half + j]);
        }
    }
    LB_WIPE(order);
    return random;
}

void lb_ntt_shuffled(uint16_t poly[LB_NTT_N], const uint16_t random[LB_NTT_SHUFFLE_WORDS])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    uint8_t order[LB_NTT_N];
    uint16_t reversed[LB_NTT_N];
    random = shuffle(order, LB_NTT_N, random);
    for (unsigned step = 0; step < LB_NTT_N; step++) {
        unsigned i = order[step];
        reversed[lb_ntt_reversed[i]] = (uint16_t)lb_sams2((uint32_t)poly[i] * lb_ntt_twist[i]);
    }
    layers(poly, reversed, lb_ntt_roots, random);
    LB_WIPE(order);
    LB_WIPE(reversed);
}

void lb_ntt_shuffled_inverse(uint16_t poly[LB_NTT_N],
                             const uint16_t random[LB_NTT_INVERSE_SHUFFLE_WORDS])
{
    LB_ASSERT_RANGE(poly, LB_NTT_N, 0, LB_NTT_Q);
    uint8_t order[LB_NTT_N];
    uint16_t reversed[LB_NTT_N];
    random = shuffle(order, LB_NTT_N, random);
    for (unsigned step = 0; step < LB_NTT_N; step++) {
        reversed[lb_ntt_reversed[order[step]]] = poly[order[step]];
    }
    shuffle(order, LB_NTT_N, layers(poly, reversed, lb_ntt_inverse_roots, random));
    for (unsigned step = 0; step < LB_NTT_N; step++) {
        unsigned i = order[step];
        poly[i] = (uint16_t)lb_sams2((uint32_t)poly[i] * lb_ntt_untwist[i]);
    }
    LB_WIPE(order);
    LB_WIPE(reversed);
}
