// The leakage model: from what an instruction did, to samples. docs/method.md describes it.
//
// It knows nothing of any emulator or instruction set. An instruction is a list of beats, one for
// each word that it transfers and at least one, and every beat gives one sample on each channel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lb_random.h"

namespace leakbench
{

constexpr std::size_t max_registers = 128;
constexpr std::size_t max_ports = 16; // a NEON register is four words

// Registers are numbered by their place in the core's list.
struct Beat {
    std::uint8_t reads = 0, writes = 0;
    std::uint8_t read[max_ports] = {}, written[max_ports] = {};
};

struct Access {
    std::uint32_t address;
    std::uint64_t value;
};

// A `Word` is one trace's value or, in the lock-step engine, a vector of several traces'. What is
// defined here has internal linkage, since it is compiled for more than one instruction set.
static inline unsigned weight(std::uint64_t word)
{
    return __builtin_popcountll(word);
}

// An address counts for its distance from the one that it replaces on its wires.
template <class Word> static auto toggles(Word &wires, Word value)
{
    const auto changed = weight(wires ^ value);
    wires = value;
    return changed;
}

// A value counts for its weight too.
template <class Word> static auto drive(Word &wires, Word value)
{
    return weight(value) + toggles(wires, value);
}

// Name, in order, what beat `b` drives: operand(port, register), result(register), and
// access(number) for those of the instruction's `accessed` that fall to it.
template <class Operand, class Result, class Accessed>
static void walk(const Beat &beat, std::size_t b, std::size_t beats, std::size_t accessed,
                 Operand operand, Result result, Accessed access)
{
    for (std::size_t port = 0; port < beat.reads; port++) {
        operand(port, beat.read[port]);
    }
    for (std::size_t i = 0; i < beat.writes; i++) {
        result(beat.written[i]);
    }
    // Unicorn makes several accesses of some words: a store-exclusive, interleaved elements.
    for (std::size_t next = beats == 1 ? 0 : (b * accessed + beats - 1) / beats;
         next * beats < (b + 1) * accessed; next++) {
        access(next);
    }
}

// The values that wires keep between instructions.
struct Wires {
    std::uint64_t fetch = 0, address = 0, bus = 0, ports[max_ports] = {};
};

// `power` is a 12-bit code: an offset, the three other channels weighted, and noise.
constexpr int power_offset = 1024, codes_per_bit = 4, power_max = 4095;

static inline int power_code(int control, int address, int data, int noise)
{
    const int code = power_offset + codes_per_bit * (control + address + data) + noise;
    return code < 0 ? 0 : code > power_max ? power_max : code;
}

// Noise is one of 65,536 quantiles, in codes. Each random word picks two, its low half first.
constexpr std::size_t quantiles = 1 << 16;

template <class Use>
static void each_noise(std::size_t length, const std::int16_t *noise, lb_random random, Use use)
{
    for (std::size_t s = 0, word = 0; s < length; s++) {
        word = s % 2 ? word >> 16 : lb_random_word(&random);
        use(s, noise[word & 0xffff]);
    }
}

static inline void mix_power(const std::uint16_t *control, const std::uint16_t *address,
                             const std::uint16_t *data, std::size_t length,
                             const std::int16_t *noise, lb_random random, std::uint16_t *power)
{
    each_noise(length, noise, random, [&](std::size_t s, int drawn) {
        power[s] = std::uint16_t(power_code(control[s], address[s], data[s], drawn));
    });
}

} // namespace leakbench
