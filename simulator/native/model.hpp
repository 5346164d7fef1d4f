// The leakage model turns what an instruction did into samples. docs/method.md describes it.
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

// The registers that one beat reads and writes, by their index in the core's list.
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
static inline unsigned hamming_weight(std::uint64_t word)
{
    return __builtin_popcountll(word);
}

// Put an address on its wires, and return its Hamming distance from the one that it replaces.
template <class Word> static auto toggles(Word &wires, Word value)
{
    const auto changed = hamming_weight(wires ^ value);
    wires = value;
    return changed;
}

// Put a value on its wires, and return its Hamming weight plus that Hamming distance.
template <class Word> static auto drive(Word &wires, Word value)
{
    return hamming_weight(value) + toggles(wires, value);
}

// Call, in order, for all that beat `b` drives: operand(port, register), result(register), and
// access(number) for this beat's share of the instruction's `accessed` memory accesses.
template <class Operand, class Result, class Accessed>
static void visit_beat(const Beat &beat, std::size_t b, std::size_t beats, std::size_t accessed,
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

// `power` is a 12-bit ADC code: an offset, plus the scaled sum of the other channels, plus noise.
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
