/* From Boolean shares to arithmetic ones modulo q.
 *
 * A bit with the shares a and b is a + b if a is 0, and a - b if a is 1. So the first arithmetic
 * share sums each a, less a random number. The second starts as that number, and takes each b in
 * three passes: it is reflected where a is 1, b is added, and it is reflected back. It stays
 * uniform throughout, and no pass sees both a and b.
 */
#include "lb_ct.h"
#include "lb_debug.h"
#include "masking.h"

/* to = q - 1 - from where bit `j` of a value differs from the one below it, and else `from`. That
 * undoes the reflection for one bit, and makes that for the next. Only the bits of `used` count. */
static LB_MASK_ONE_SHARE void reflect(uint16_t *to, const uint16_t *from, const uint16_t *values,
                                      size_t count, uint32_t used, unsigned j, uint32_t q)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t value = values[i] & used, mask = lb_ct_mask_u32((value ^ value << 1) >> j & 1);
        to[i] = (uint16_t)((from[i] ^ mask) + (mask & q));
    }
}

/* Add `weight` where bit `j` of a value is 1. */
static LB_MASK_ONE_SHARE void add_bit(uint16_t *sums, const uint16_t *values, size_t count,
                                      uint32_t weight, unsigned j, uint32_t q)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t mask = lb_ct_mask_u32((uint32_t)values[i] >> j & 1);
        sums[i] = (uint16_t)lb_ct_reduce_once(sums[i] + (mask & weight), q);
    }
}

static LB_MASK_ONE_SHARE void first_share(uint16_t *sums, const uint16_t *values, size_t count,
                                          const uint16_t *weights, unsigned bits, uint32_t q,
                                          const uint16_t *random)
{
    for (size_t i = 0; i < count; i++) {
        sums[i] = (uint16_t)lb_ct_lift(-(int32_t)random[i], q);
    }
    for (unsigned j = 0; j < bits; j++) {
        add_bit(sums, values, count, weights[j], j, q);
    }
}

void lb_mask_b2a(uint16_t *sums, const uint16_t *values, size_t count, const uint16_t *weights,
                 unsigned bits, uint32_t q, const uint16_t *random)
{
    LB_ASSERT(count % 2 == 0 && 1 <= bits && bits <= 16 && q <= 1u << 15);
    LB_ASSERT_RANGE(weights, bits, 0, q);
    LB_ASSERT_RANGE(random, count, 0, q);
    uint16_t *second = sums + count;
    first_share(sums, values, count, weights, bits, q, random);
    lb_mask_clear();
    for (unsigned j = 0; j <= bits; j++) {
        reflect(second, j ? second : random, values, count, (1u << bits) - 1, j, q);
        lb_mask_clear();
        if (j < bits) {
            add_bit(second, values + count, count, weights[j], j, q);
            lb_mask_clear();
        }
    }
}
