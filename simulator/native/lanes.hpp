// Loops over the lanes of the lock-step engine. lanes.cpp is compiled once for any processor, and
// on x86-64 once more for AVX2, so only plain data crosses this interface.
#pragma once

#include <cstddef>
#include <cstdint>

namespace leakbench
{

// A row has a word for each trace. `n`, the lanes in use, is a multiple of `lane_group`.
constexpr std::size_t max_lanes = 256, lane_group = 8;
using Lane = std::uint32_t;
struct alignas(64) Row {
    Lane at[max_lanes];
};

// As in simulator/isa/lifting.py. A comparison gives all ones or zero. A shift by 32 or more
// shifts everything out, and a division by zero gives zero.
enum class Alu : std::uint8_t {
    copy, // b
    add,
    sub,
    both,
    either,
    differ,
    left,
    right,
    right_signed,
    times,
    high,
    high_signed,
    divide,
    divide_signed,
    less,
    less_signed,
    leading_zeros,
    select, // a where c has ones, and b elsewhere
};

// `n` and `v` are in the top bit, `z` is set if the word is zero, and `c` is all ones or zero.
struct Flags {
    Row n, z, c, v;
};

struct Drive {
    Lane *wires;
    const Lane *value;
};
constexpr std::size_t most_drives = 15; // so that a byte can count them

struct Noise {
    Row state[4], next[2];
};

// Of x, x^2, and if `higher` up to x^6.
struct Powers {
    unsigned __int128 of[6];
};

struct Lanes {
    // Without `b`, that operand is the constant.
    void (*compute)(Alu, std::size_t n, Lane *to, const Lane *a, const Lane *b, const Lane *c,
                    Lane constant);
    void (*condition)(unsigned code, std::size_t n, Lane *to, const Flags &);
    bool (*all_are)(std::size_t n, const Lane *, Lane value);
    // The bits of `word` under `mask << shift`.
    void (*extract)(std::size_t n, Lane *to, const Lane *word, unsigned shift, Lane mask);
    void (*insert)(std::size_t n, Lane *word, const Lane *value, unsigned shift, Lane mask);
    // One beat. `access` has no wires if there is none, and `pass` is null if all lanes run.
    void (*leak)(std::size_t n, const Drive *, std::size_t drives, Drive access, const Lane *pass,
                 Lane *address, Lane *data);
    // Draw the noise of the next two samples.
    void (*draw)(std::size_t n, Noise &, const std::int16_t *table);
    void (*power)(std::size_t n, Lane *to, Lane control, const Lane *address, const Lane *data,
                  const Lane *noise);
    // Of the samples, of 12 bits, in the lanes that `members` has as all ones.
    void (*sum)(std::size_t n, const Lane *samples, const Lane *members, bool higher, Powers &);
};

extern const Lanes portable_lanes, avx2_lanes;

} // namespace leakbench
