/* What both generators share: the key schedule, and the counter mode around a cipher. */
#ifndef LB_LEA_MODE_H
#define LB_LEA_MODE_H

#include "lb_bytes.h"
#include "lb_wipe.h"
#include "lea.h"

#define LB_LEA_ROUNDS 24u

typedef struct {
    uint32_t round[LB_LEA_ROUNDS][4];
} lb_lea_keys;

/* Ranges: bits < 32. */
static inline uint32_t lb_lea_rotate(uint32_t x, unsigned bits)
{
    return x << bits | x >> (-bits & 31);
}

static inline void lb_lea_expand(lb_lea_keys *keys, const uint8_t key[16])
{
    static const uint32_t deltas[4] = {0xc3efe9db, 0x44626b02, 0x79e27c8a, 0x78df30ec};
    static const uint8_t turns[4] = {1, 3, 6, 11};
    for (unsigned j = 0; j < 4; j++) {
        uint32_t t = lb_load_u32(key + 4 * j);
        for (unsigned i = 0; i < LB_LEA_ROUNDS; i++) {
            keys->round[i][j] = t =
                lb_lea_rotate(t + lb_lea_rotate(deltas[i % 4], i + j), turns[j]);
        }
    }
}

/* `encrypt` works in place on `blocks` blocks of four words, for which `words` has room. */
static inline void lb_lea_generate(uint8_t *out, size_t size, const uint8_t key[16],
                                   const uint8_t counter[LB_LEA_BLOCK], uint32_t *words,
                                   unsigned blocks,
                                   void (*encrypt)(uint32_t *words, const lb_lea_keys *keys))
{
    lb_lea_keys keys;
    uint8_t next[LB_LEA_BLOCK];
    lb_lea_expand(&keys, key);
    for (unsigned i = 0; i < LB_LEA_BLOCK; i++) {
        next[i] = counter[i];
    }
    while (size > 0) {
        for (unsigned block = 0; block < blocks; block++) {
            for (unsigned j = 0; j < 4; j++) {
                words[4 * block + j] = lb_load_u32(next + 4 * j);
            }
            for (unsigned i = LB_LEA_BLOCK; i-- > 0 && ++next[i] == 0;) {
            }
        }
        encrypt(words, &keys);
        unsigned j = 0;
        for (; j < 4 * blocks && size >= 4; j++, out += 4, size -= 4) {
            lb_store_u32(out, words[j]);
        }
        for (; j < 4 * blocks && size > 0; size--, words[j] >>= 8) {
            *out++ = (uint8_t)words[j];
        }
    }
    LB_WIPE(keys);
}

#endif
