/* Constant-time primitives.
 *
 * No branch or address here depends on an argument. Power leakage remains. They assume that
 * additions, shifts by constants and logic take a fixed time.
 */
#ifndef LB_CT_H
#define LB_CT_H

#include <stdint.h>

/* Return x, hiding from the compiler what it knows of it: it turns known masks into branches. */
static inline uint32_t lb_ct_barrier_u32(uint32_t x)
{
    __asm__("" : "+r"(x));
    return x;
}

/* Return all ones if `bit` is 1, and 0 if it is 0. */
static inline uint32_t lb_ct_mask_u32(uint32_t bit)
{
    return lb_ct_barrier_u32(0u - bit);
}

/* Return 1 if a < b, and 0 otherwise: the borrow out of a - b. */
static inline uint32_t lb_ct_less_u64(uint64_t a, uint64_t b)
{
    uint32_t a_high = (uint32_t)(a >> 32), b_high = (uint32_t)(b >> 32);
    uint32_t difference = lb_ct_barrier_u32((uint32_t)((a - b) >> 32));
    return ((~a_high & b_high) | (~(a_high ^ b_high) & difference)) >> 31;
}

/* Return -x if `bit` is 1, and x if it is 0. Ranges: x < 2^31. */
static inline int32_t lb_ct_negate_if(uint32_t x, uint32_t bit)
{
    return (int32_t)((x ^ lb_ct_mask_u32(bit)) + bit);
}

/* Return x mod q. Ranges: x < 2q, q < 2^31. */
static inline uint32_t lb_ct_reduce_once(uint32_t x, uint32_t q)
{
    uint32_t excess = x - q;
    return excess + (lb_ct_mask_u32(excess >> 31) & q);
}

#endif
