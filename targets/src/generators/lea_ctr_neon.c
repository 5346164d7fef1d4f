#include "lb_lanes.h"
#include "lea_mode.h"

/* Four blocks: each lane of x[j] holds word j of one. */
typedef struct {
    lb_lanes x[4];
} group;

static inline group gather(const uint32_t *w)
{
    return (group){{{w[0], w[4], w[8], w[12]},
                    {w[1], w[5], w[9], w[13]},
                    {w[2], w[6], w[10], w[14]},
                    {w[3], w[7], w[11], w[15]}}};
}

static inline void scatter(uint32_t *words, group blocks)
{
    for (unsigned i = 0; i < 16; i++) {
        words[i] = blocks.x[i % 4][i / 4];
    }
}

static inline group one_round(group in, const uint32_t t[4])
{
    lb_lanes a = (in.x[0] ^ t[0]) + (in.x[1] ^ t[1]);
    lb_lanes b = (in.x[1] ^ t[2]) + (in.x[2] ^ t[1]);
    lb_lanes c = (in.x[2] ^ t[3]) + (in.x[3] ^ t[1]);
    return (group){{LB_LANES_ROTATE_LEFT(a, 9), LB_LANES_ROTATE_LEFT(b, 27),
                    LB_LANES_ROTATE_LEFT(c, 29), in.x[0]}};
}

/* Two groups are interleaved, so that each waits for its results while the other works. */
static void encrypt(uint32_t *words, const lb_lea_keys *keys)
{
    group first = gather(words), second = gather(words + 16);
    for (unsigned i = 0; i < LB_LEA_ROUNDS; i++) {
        first = one_round(first, keys->round[i]);
        second = one_round(second, keys->round[i]);
    }
    scatter(words, first);
    scatter(words + 16, second);
}

void lb_lea_ctr_neon(uint8_t *out, size_t size, const uint8_t key[16],
                     const uint8_t counter[LB_LEA_BLOCK])
{
    uint32_t words[8 * 4];
    lb_lea_generate(out, size, key, counter, words, 8, encrypt);
    LB_WIPE(words);
}
