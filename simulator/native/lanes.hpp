// Declares the lock-step engine's loops over its lanes. lanes.cpp is compiled once for any
// processor, and on x86-64 once more for AVX2, so only plain data crosses this interface.
#pragma once

#include <cstddef>
#include <cstdint>

namespace leakbench
{

// A lane runs one call, and a row has a word for each lane. `n`, the number of lanes in use, is a
// multiple of `lane_group`.
constexpr std::size_t max_lanes = 256, lane_group = 8;
using Lane = std::uint32_t;
struct alignas(64) Row {
    Lane at[max_lanes];
};

// The arithmetic opcodes of simulator/isa/lifting.py. A comparison gives all ones or zero. A shift
// by 32 or more shifts everything out, and a division by zero gives zero.
enum class Alu : std::uint8_t {
    copy, // b
    add,
    sub,
    bit_and,
    bit_or,
    bit_xor,
    shift_left,
    shift_right,
    shift_right_signed,
    multiply,
    multiply_high,
    multiply_high_signed,
    divide,
    divide_signed,
    less,
    less_signed,
    leading_zeros,
    select, // a where c has ones, and b elsewhere
};

// Arm's flags. N and V are the top bits of `n` and `v`, Z is set if `z` is zero, and `c` is all
// ones or zero.
struct Flags {
    Row n, z, c, v;
};

// A value that is put on a bus, a port or a register, and the `wires` that hold the previous one.
struct Drive {
    Lane *wires;
    const Lane *value;
};
// So that their leakage, up to 16 for each byte, adds up within a byte.
constexpr std::size_t most_drives = 15;

// Each lane's random generator, and its noise for the next two samples.
struct Noise {
    Row state[4], next[2];
};

// The sums of x and x^2 over some samples x, and with `higher` those of x^3 to x^6.
struct Powers {
    unsigned __int128 of[6];
};

// The loops, as they were compiled for one instruction set.
struct Lanes {
    // Apply an operation in every lane. If `b` is null, that operand is the constant.
    void (*compute)(Alu, std::size_t n, Lane *to, const Lane *a, const Lane *b, const Lane *c,
                    Lane constant);
    // Set `to` to all ones in the lanes where Arm's condition `code` holds, and else to zero.
    void (*condition)(unsigned code, std::size_t n, Lane *to, const Flags &);
    bool (*all_are)(std::size_t n, const Lane *, Lane value);
    // Read, or write, the bits of `word` under `mask << shift`.
    void (*extract)(std::size_t n, Lane *to, const Lane *word, unsigned shift, Lane mask);
    void (*insert)(std::size_t n, Lane *word, const Lane *value, unsigned shift, Lane mask);
    // Compute one beat's samples on the channels `address` and `data`. `access` has no wires if the
    // beat accesses no memory. `pass` masks the lanes that run, and is null if all do.
    void (*leak)(std::size_t n, const Drive *, std::size_t drives, Drive access, const Lane *pass,
                 Lane *address, Lane *data);
    // Draw the noise of the next two samples.
    void (*draw)(std::size_t n, Noise &, const std::int16_t *table);
    void (*power)(std::size_t n, Lane *to, Lane control, const Lane *address, const Lane *data,
                  const Lane *noise);
    // Sum the powers of 12-bit samples, over the lanes in which `members` is all ones.
    void (*sum)(std::size_t n, const Lane *samples, const Lane *members, bool higher, Powers &);
};

extern const Lanes portable_lanes, avx2_lanes;

} // namespace leakbench
