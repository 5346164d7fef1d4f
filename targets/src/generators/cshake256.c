#include "cshake256.h"
#include "keccak_table.h"
#include "lb_wipe.h"

#define RATE 136u

typedef struct {
    uint64_t lanes[25];
    unsigned used; /* bytes of the current block */
} sponge;

static inline uint64_t rotate(uint64_t x, unsigned bits)
{
    return x << bits | x >> (-bits & 63);
}

/* Keccak-f[1600]: FIPS 202, section 3.3. Unrolled, every index and rotation is a constant. */
__attribute__((noinline)) static void permute(sponge *state)
{
    uint64_t *a = state->lanes, b[25], parity[5];
    for (unsigned round = 0; round < 24; round++) {
#pragma GCC unroll 5
        for (unsigned x = 0; x < 5; x++) {
            parity[x] = a[x] ^ a[x + 5] ^ a[x + 10] ^ a[x + 15] ^ a[x + 20];
        }
#pragma GCC unroll 25
        for (unsigned i = 0; i < 25; i++) {
            uint64_t mixed = a[i] ^ parity[(i + 4) % 5] ^ rotate(parity[(i + 1) % 5], 1);
            b[lb_keccak_places[i]] = rotate(mixed, lb_keccak_offsets[i]);
        }
#pragma GCC unroll 25
        for (unsigned i = 0; i < 25; i++) {
            const uint64_t *row = b + i / 5 * 5;
            a[i] = b[i] ^ (~row[(i + 1) % 5] & row[(i + 2) % 5]);
        }
        a[0] ^= lb_keccak_constants[round];
    }
    state->used = 0;
    LB_WIPE(b);
    LB_WIPE(parity);
}

/* A compiler spills most of the state in permute, so overwrite where its frame was. */
__attribute__((noinline)) static void wipe_frame_of_permute(void)
{
    uint64_t frame[128];
    LB_WIPE(frame);
}

static void absorb(sponge *state, uint8_t byte)
{
    state->lanes[state->used / 8] ^= (uint64_t)byte << 8 * (state->used % 8);
    if (++state->used == RATE) {
        permute(state);
    }
}

/* left_encode */
static void absorb_number(sponge *state, uint64_t number)
{
    unsigned bytes = 1;
    while (bytes < 8 && number >> 8 * bytes) {
        bytes++;
    }
    absorb(state, (uint8_t)bytes);
    while (bytes-- > 0) {
        absorb(state, (uint8_t)(number >> 8 * bytes));
    }
}

void lb_cshake256(uint8_t *out, size_t size, const uint8_t *seed, size_t seed_size,
                  const uint8_t *custom, size_t custom_size)
{
    sponge state = {{0}, 0};
    if (custom_size > 0) {
        absorb_number(&state, RATE);
        absorb_number(&state, 0);
        absorb_number(&state, (uint64_t)custom_size * 8);
        for (size_t i = 0; i < custom_size; i++) {
            absorb(&state, custom[i]);
        }
        if (state.used > 0) {
            permute(&state);
        }
    }
    for (size_t i = 0; i < seed_size; i++) {
        absorb(&state, seed[i]);
    }
    state.lanes[state.used / 8] ^= (uint64_t)(custom_size > 0 ? 0x04 : 0x1f)
                                   << 8 * (state.used % 8);
    state.lanes[RATE / 8 - 1] ^= (uint64_t)0x80 << 56;
    state.used = RATE;
    for (size_t i = 0; i < size; i++, state.used++) {
        if (state.used == RATE) {
            permute(&state);
        }
        out[i] = (uint8_t)(state.lanes[state.used / 8] >> 8 * (state.used % 8));
    }
    wipe_frame_of_permute();
    LB_WIPE(state);
}
