// The leakage model turns what an instruction did into samples. docs/method.md describes it.
//
// It knows nothing of any emulator or instruction set. An instruction is a list of beats, one for
// each word that it transfers and at least one, and every beat gives one sample on each channel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lb_random.h"

namespace leakbench
{

constexpr std::size_t max_registers = 128, max_beats = 32;
constexpr std::size_t max_ports = 16; // a NEON register is up to four words

// The registers that one beat reads and writes, by their index in the core's list.
struct Beat {
    std::uint8_t reads = 0, writes = 0;
    std::uint8_t read[max_ports] = {}, written[max_ports] = {};
};

struct Access {
    std::uint32_t address;
    std::uint64_t value;
};

// What is defined here has internal linkage, since it is compiled for more than one processor.
static inline unsigned hamming_distance(std::uint64_t a, std::uint64_t b)
{
    return __builtin_popcountll(a ^ b);
}

// These two put a value on some wires, and call add(a, b) for each Hamming distance that it leaks.
// A `Word` is one trace's value or, in the lock-step engine, those of several traces.

// An address leaks its distance from the one that it replaces.
template <class Word, class Add> static void toggle(Word &wires, const Word &value, Add &&add)
{
    add(wires, value);
    wires = value;
}

// Data leaks its Hamming weight too.
template <class Word, class Add> static void drive(Word &wires, const Word &value, Add &&add)
{
    add(value, Word{});
    toggle(wires, value, add);
}

// Adds up the Hamming distances of one sample of one trace.
struct Level {
    unsigned sum = 0;
    void operator()(std::uint64_t a, std::uint64_t b) { sum += hamming_distance(a, b); }
};

// Return the sample of `control` for a fetch from `pc`.
static inline unsigned fetch_level(std::uint64_t &wires, std::uint64_t pc)
{
    Level level;
    toggle(wires, pc, level);
    return level.sum;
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
    // A word may take several accesses: a store-exclusive, or interleaved elements.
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

// The codes that one unit of each channel adds to `power`. A fitted model has its own.
struct Mix {
    int control = codes_per_bit, address = codes_per_bit, data = codes_per_bit;

    bool is_usual() const
    {
        return control == codes_per_bit && address == codes_per_bit && data == codes_per_bit;
    }
    std::uint16_t code(int of_control, int of_address, int of_data, int noise) const
    {
        const int sum = control * of_control + address * of_address + data * of_data + noise;
        return std::uint16_t(std::clamp(power_offset + sum, 0, power_max));
    }
};

// Return the code of the usual mix. The sum fits 16 bits, since a beat drives at most 40 words and
// the noise stays under 1,200 codes.
static inline std::uint16_t power_code(int control, int address, int data, int noise)
{
    const auto code =
        std::int16_t(power_offset + codes_per_bit * (control + address + data) + noise);
    const std::int16_t positive = code < 0 ? 0 : code;
    return positive > power_max ? power_max : positive;
}

// Noise is one of 65,536 quantiles, in codes. Each random word picks two, its low half first.
constexpr std::size_t quantiles = 1 << 16;

// Call use(s, noise) for `length` samples of a trace from `first` on, which is even. `s` counts
// from 0.
template <class Use>
static void each_noise(std::size_t first, std::size_t length, const std::int16_t *noise,
                       lb_random random, Use use)
{
    for (std::size_t s = 0; s < first; s += 2) {
        lb_random_word(&random);
    }
    for (std::size_t s = 0; s < length; s += 2) {
        const std::uint32_t word = lb_random_word(&random);
        use(s, noise[word & 0xffff]);
        if (s + 1 < length) {
            use(s + 1, noise[word >> 16]);
        }
    }
}

} // namespace leakbench
