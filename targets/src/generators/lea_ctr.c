#include "lea_mode.h"

static void encrypt(uint32_t *x, const lb_lea_keys *keys)
{
    uint32_t a = x[0], b = x[1], c = x[2], d = x[3];
    for (unsigned i = 0; i < LB_LEA_ROUNDS; i++) {
        const uint32_t *t = keys->round[i];
        uint32_t first = a;
        a = lb_lea_rotate((a ^ t[0]) + (b ^ t[1]), 9);
        b = lb_lea_rotate((b ^ t[2]) + (c ^ t[1]), 27);
        c = lb_lea_rotate((c ^ t[3]) + (d ^ t[1]), 29);
        d = first;
    }
    x[0] = a, x[1] = b, x[2] = c, x[3] = d;
}

void lb_lea_ctr(uint8_t *out, size_t size, const uint8_t key[16],
                const uint8_t counter[LB_LEA_BLOCK])
{
    uint32_t words[4];
    lb_lea_generate(out, size, key, counter, words, 1, encrypt);
    LB_WIPE(words);
}
