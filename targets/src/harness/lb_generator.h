/* What the random-number functions that leakbench supplies are made of. The state of each is one
 * more argument of the call, so it is held, fresh or secret as its role says. They have no secret
 * branch or address. */
#ifndef LB_GENERATOR_H
#define LB_GENERATOR_H

#include <stddef.h>

#include "lb_random.h"
#include "leakbench.h"

static inline uint32_t lb_next_word(size_t generator)
{
    return lb_random_word((lb_random *)lb_randombytes_state[generator]);
}

static inline uint64_t lb_next_word64(size_t generator)
{
    const uint64_t low = lb_next_word(generator);
    return low | (uint64_t)lb_next_word(generator) << 32;
}

static inline void lb_next_bytes(size_t generator, unsigned char *out, size_t size)
{
    uint32_t word = 0;
    for (size_t i = 0; i < size; i++, word >>= 8) {
        word = i % 4 ? word : lb_next_word(generator);
        out[i] = (unsigned char)word;
    }
}

#endif
