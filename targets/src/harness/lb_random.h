/* The seeded generator behind every input, class and noise sample.
 *
 * docs/method.md specifies the stream. A generator is keyed by (seed, trace, stream) alone, so any
 * trace can be made again, in any order and on any worker. It is xoshiro128++ (Blackman and Vigna),
 * seeded through SplitMix64's mixing function. It is not for cryptographic use.
 */
#ifndef LB_RANDOM_H
#define LB_RANDOM_H

#include <stdint.h>

/* Argument k draws its values from LB_STREAM_ARGS + 2k, and its masks from the next stream. */
enum { LB_STREAM_CLASS, LB_STREAM_NOISE, LB_STREAM_ARGS };

typedef struct {
    uint32_t s[4];
} lb_random;

static inline uint64_t lb_mix(uint64_t x)
{
    x += 0x9e3779b97f4a7c15u;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

static inline lb_random lb_random_start(uint64_t seed, uint64_t trace, uint64_t stream)
{
    uint64_t a = lb_mix(lb_mix(lb_mix(seed) + trace) + stream);
    uint64_t b = lb_mix(a);
    lb_random r = {{(uint32_t)a, (uint32_t)(a >> 32), (uint32_t)b, (uint32_t)(b >> 32)}};
    return r;
}

static inline uint32_t lb_rotate(uint32_t x, unsigned by)
{
    return x << by | x >> (32 - by);
}

static inline uint32_t lb_random_word(lb_random *r)
{
    uint32_t word = lb_rotate(r->s[0] + r->s[3], 7) + r->s[0];
    uint32_t shifted = r->s[1] << 9;
    r->s[2] ^= r->s[0];
    r->s[3] ^= r->s[1];
    r->s[1] ^= r->s[2];
    r->s[0] ^= r->s[3];
    r->s[2] ^= shifted;
    r->s[3] = lb_rotate(r->s[3], 11);
    return word;
}

/* Return a value in [0, most], exactly uniform: a biased mask would be a leak of our making. */
static inline uint64_t lb_random_upto(lb_random *r, uint64_t most)
{
    uint64_t bits = most ? ~(uint64_t)0 >> __builtin_clzll(most) : 0;
    uint64_t value;
    do {
        value = lb_random_word(r);
        if (most >> 32) {
            value |= (uint64_t)lb_random_word(r) << 32;
        }
        value &= bits;
    } while (value > most);
    return value;
}

#endif
