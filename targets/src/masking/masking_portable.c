/* The gadgets on one word, for processors that masking_thumb.S does not serve. The barriers keep
 * the compiler from unmasking a value, but not from putting two shares in one register in turn. */
#include "lb_ct.h"
#include "lb_wipe.h"
#include "masking.h"

#ifndef LB_MASK_THUMB

void lb_mask_clear(void) {}

const uint32_t *lb_mask_refresh(lb_masked *x, const uint32_t *random)
{
    uint32_t mask = *random;
    for (unsigned i = 0; i < 2; i++) {
        x->share[i] = lb_ct_barrier_u32(x->share[i] ^ mask);
    }
    return random + 1;
}

void lb_mask_xor(lb_masked *z, const lb_masked *x, const lb_masked *y)
{
    for (unsigned i = 0; i < 2; i++) {
        z->share[i] = lb_ct_barrier_u32(x->share[i] ^ y->share[i]);
    }
}

/* Return y XOR mask, where y is shared as `first` and `second`. */
static inline uint32_t remasked(uint32_t first, uint32_t second, uint32_t mask)
{
    return lb_ct_barrier_u32(lb_ct_barrier_u32(first ^ mask) ^ second);
}

/* Return (x AND y) XOR mask, where `masked` is y XOR mask. lb_ct_select_u32 would compute y. The
 * XOR of this for both shares of x is x AND y. */
static inline uint32_t masked_product(uint32_t x, uint32_t masked, uint32_t mask)
{
    return lb_ct_barrier_u32(lb_ct_barrier_u32(x & masked) ^ lb_ct_barrier_u32(~x & mask));
}

const uint32_t *lb_mask_and(lb_masked *z, const lb_masked *x, const lb_masked *y,
                            const uint32_t *random)
{
    uint32_t mask = *random, masked = remasked(y->share[0], y->share[1], mask);
    for (unsigned i = 0; i < 2; i++) {
        z->share[i] = masked_product(x->share[i], masked, mask);
    }
    return random + 1;
}

/* The majority is x XOR ((x XOR y) AND (x XOR carry)). */
const uint32_t *lb_mask_carry(lb_masked *carry, const lb_masked *x, const lb_masked *y,
                              const uint32_t *random)
{
    lb_masked differs;
    lb_mask_xor(&differs, x, y);
    lb_mask_xor(carry, carry, x);
    random = lb_mask_and(carry, &differs, carry, random);
    lb_mask_xor(carry, carry, x);
    LB_WIPE(differs);
    return random;
}

#endif
