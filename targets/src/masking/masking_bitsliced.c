/* Bitsliced numbers: slicing them, and a ripple-carry adder. */
#include "lb_debug.h"
#include "lb_wipe.h"
#include "masking.h"

/* Swap the two off-diagonal blocks of the square, then those of each block, and so on. */
void lb_mask_transpose(lb_masked *words, unsigned share, unsigned size)
{
    LB_ASSERT(share < 2 && (size == 16 || size == 32));
    uint32_t low = size == 32 ? 0x0000ffffu : 0x00ff00ffu;
    for (unsigned half = size / 2; half > 0; half /= 2, low ^= low << half) {
        for (unsigned i = 0; i < size; i = (i + half + 1) & ~half) {
            uint32_t a = words[i].share[share], b = words[i + half].share[share];
            uint32_t difference = (a >> half ^ b) & low;
            words[i].share[share] = a ^ difference << half;
            words[i + half].share[share] = b ^ difference;
        }
    }
}

const uint32_t *lb_mask_add(lb_masked *sum, const lb_masked *x, const lb_masked *y, unsigned bits,
                            unsigned lowest, const uint32_t *random)
{
    LB_ASSERT(lowest < bits);
    lb_masked carry = {{0, 0}};
    for (unsigned j = 0; j < bits; j++) {
        if (j >= lowest) {
            lb_mask_xor(sum, x + j, y + j);
            lb_mask_xor(sum, sum, &carry);
            sum++;
        }
        if (j + 1 < bits) {
            random = lb_mask_carry(&carry, x + j, y + j, random);
        }
    }
    LB_WIPE(carry);
    return random;
}
