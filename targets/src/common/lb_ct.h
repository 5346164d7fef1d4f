/* Constant-time primitives.
 *
 * No branch or address here depends on an argument. Power leakage remains. They assume that
 * additions, shifts, logic and the low 32 bits of a product take a fixed time.
 */
#ifndef LB_CT_H
#define LB_CT_H

#include <stdint.h>

#include "lb_debug.h"

/* Return x, hiding from the compiler what it knows of it: it turns known masks into branches. */
static inline uint32_t lb_ct_barrier_u32(uint32_t x)
{
#ifdef __GNUC__
    __asm__("" : "+r"(x));
    return x;
#else
    volatile uint32_t hidden = x;
    return hidden;
#endif
}

/* Return all ones if `bit` is 1, and 0 if it is 0. */
static inline uint32_t lb_ct_mask_u32(uint32_t bit)
{
    LB_ASSERT(bit <= 1);
    return lb_ct_barrier_u32(0u - bit);
}

/* Return `mask` in both halves. If GCC sees that they are equal, it makes them with a long
 * multiplication, whose time on a Cortex-M3 tells which mask it was. */
static inline uint64_t lb_ct_widen_mask(uint32_t mask)
{
    return (uint64_t)lb_ct_barrier_u32(mask) << 32 | mask;
}

/* Return a where `mask` has ones, and b elsewhere. */
static inline uint32_t lb_ct_select_u32(uint32_t mask, uint32_t a, uint32_t b)
{
    return b ^ (mask & (a ^ b));
}

/* Return 1 if x is 0, and 0 otherwise. */
static inline uint32_t lb_ct_is_zero_u32(uint32_t x)
{
    return (~x & lb_ct_barrier_u32(x - 1)) >> 31;
}

/* Return 1 if a < b, and 0 otherwise. Ranges: a, b < 2^31. */
static inline uint32_t lb_ct_less_u31(uint32_t a, uint32_t b)
{
    LB_ASSERT((a | b) >> 31 == 0);
    return lb_ct_barrier_u32(a - b) >> 31;
}

/* Return the borrow out of a - b - borrow: with no borrow in, 1 if a < b. Ranges: borrow <= 1. */
static inline uint32_t lb_ct_borrow_u64(uint64_t a, uint64_t b, uint32_t borrow)
{
    LB_ASSERT(borrow <= 1);
    uint32_t a_high = (uint32_t)(a >> 32), b_high = (uint32_t)(b >> 32);
    uint32_t difference = lb_ct_barrier_u32((uint32_t)((a - b - borrow) >> 32));
    return ((~a_high & b_high) | (~(a_high ^ b_high) & difference)) >> 31;
}

/* Return -x if `bit` is 1, and x if it is 0. Ranges: x < 2^31. */
static inline int32_t lb_ct_negate_if(uint32_t x, uint32_t bit)
{
    LB_ASSERT(x >> 31 == 0);
    return (int32_t)((x ^ lb_ct_mask_u32(bit)) + bit);
}

/* Return x mod q, in [0, q). Ranges: -q <= x < q. */
static inline uint32_t lb_ct_lift(int32_t x, uint32_t q)
{
    LB_ASSERT(-(int64_t)q <= x && x < (int64_t)q);
    return (uint32_t)x + (lb_ct_mask_u32((uint32_t)x >> 31) & q);
}

/* Return x mod q. Ranges: x < 2q, q < 2^31. */
static inline uint32_t lb_ct_reduce_once(uint32_t x, uint32_t q)
{
    return lb_ct_lift((int32_t)(x - q), q);
}

/* The Cortex-M3 ends a long multiplication early, and GCC's routine for the M0 has a branch. Define
 * this for any other core whose 64-bit products are in doubt, or LB_CT_LONG_PRODUCTS for none. */
#if !defined(LB_CT_SHORT_PRODUCTS) && !defined(LB_CT_LONG_PRODUCTS) &&                             \
    (defined(__ARM_ARCH_6M__) || defined(__ARM_ARCH_7M__))
#define LB_CT_SHORT_PRODUCTS
#endif

/* Return a b + c + d, which always fits. */
static inline uint64_t lb_ct_multiply_add(uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
#ifdef LB_CT_SHORT_PRODUCTS
    /* The barriers keep the compiler from seeing one long product in the four. */
    uint32_t a_high = lb_ct_barrier_u32(a >> 16), b_high = lb_ct_barrier_u32(b >> 16);
    uint32_t low = (a & 0xffff) * (b & 0xffff) + (c & 0xffff) + (d & 0xffff);
    uint32_t left = a_high * (b & 0xffff) + (low >> 16) + (c >> 16);
    uint32_t right = (a & 0xffff) * b_high + (left & 0xffff) + (d >> 16);
    uint32_t high = a_high * b_high + (left >> 16) + (right >> 16);
    return (uint64_t)high << 32 | (right << 16 | (low & 0xffff));
#else
    return (uint64_t)a * b + c + d;
#endif
}

#endif
