// Declares the lock-step engine's loops over its lanes. lanes.cpp is compiled once for any
// processor, and on x86-64 once more for AVX2, so only plain data crosses this interface.
#pragma once

#include <cstddef>
#include <cstdint>

#include "operations.hpp"

namespace leakbench
{

// A lane runs one call, and a row has a word of the core for each lane. `n`, the number of lanes in
// use, is a multiple of `lane_group`.
constexpr std::size_t max_lanes = 512, lane_group = 32;

// A set of lanes.
struct LaneSet {
    std::uint64_t words[max_lanes / 64];
};

// One sample of each lane, on one channel.
struct alignas(64) Samples {
    std::uint16_t at[max_lanes];
};

constexpr std::size_t block_rows = 32;

// A Hamming distance in each lane: between two rows, or if `b` is null between `a` and `constant`.
struct Distance {
    const void *a, *b;
    std::uint64_t constant;
};
// So many distances add up within a byte, since each adds up to 8 to it.
constexpr std::size_t most_distances = 31;

// Each lane's random generator, and its noise for the next samples. Drawing many at once keeps
// the large table from evicting the engine's own state from the cache at every sample.
constexpr std::size_t noise_rows = 64;
struct alignas(64) Noise {
    std::uint32_t state[4][max_lanes];
    std::int16_t next[noise_rows][max_lanes];
};

// The sums of x and x^2 over some samples x, and with `higher` those of x^3 to x^6.
struct Powers {
    unsigned __int128 of[6];
};

// A row with each of its bits apart: plane b has bit b of every lane, in an order of its own.
struct alignas(64) BitPlanes {
    std::uint64_t of[64][max_lanes / 64];
};
// The sums of x and x^2 over some Hamming weights, and with other weights y, of y, y^2, xy, x^2 y,
// x y^2 and x^2 y^2.
constexpr std::size_t weight_sums = 8;

// Applies an operation to rows of `bytes` bytes. If `b` is null, every element of that operand is
// the lowest of `constant`.
using Compute = void (*)(std::size_t bytes, void *to, const void *a, const void *b, const void *c,
                         std::uint64_t constant);

// The loops for one size of word, as they were compiled for one processor.
struct Lanes {
    Compute (*operation)(Op, unsigned bits);
    void (*fill)(std::size_t n, void *to, std::uint64_t value);
    // Set `to` to all ones in the lanes of a set, and to zero in the others.
    void (*expand)(std::size_t n, void *to, const LaneSet &);
    // Return the lanes in which a row is not `value`.
    LaneSet (*differing)(std::size_t n, const void *row, std::uint64_t value);
    // Read, or replace, the bits of `word` under `mask << shift`.
    void (*extract)(std::size_t n, void *to, const void *word, unsigned shift, std::uint64_t mask);
    void (*insert)(std::size_t n, void *to, const void *word, const void *value, unsigned shift,
                   std::uint64_t mask);
    // Set each lane's sample in `to` to that in `from`, plus some distances.
    void (*add_distances)(std::size_t n, const Distance *, std::size_t count, const Samples &from,
                          Samples &to);
    // Turn `block_rows` rows of samples into as many consecutive samples for each lane.
    void (*transpose)(std::size_t n, const Samples *rows, std::uint16_t *to);
    // Draw the noise of an even number of samples. Without a table, only advance the generators.
    void (*draw)(std::size_t n, Noise &, std::size_t samples, const std::int16_t *table);
    // Mix the samples of `power`, where `level` is the part that all lanes have in common.
    void (*power)(std::size_t n, Samples &to, unsigned level, const Samples &address,
                  const Samples &data, const std::int16_t *noise);
    // Sum the powers of samples under 4096, over the lanes in which `members` is all ones.
    void (*sum)(std::size_t n, const std::uint16_t *samples, const std::uint16_t *members,
                bool higher, Powers &);
    // Split a row into planes, and return the bits that are set in any lane.
    std::uint64_t (*bit_planes)(std::size_t n, const void *row, BitPlanes &);
    // For each bit in turn, add to a count for each of the `reach` bits below it and for itself the
    // lanes in which both are set. Only the `used` bits are set anywhere.
    void (*count_ones)(const BitPlanes &, std::uint64_t used, unsigned reach,
                       std::uint32_t *counts);
    // Add to the `weight_sums`: without `y`, to the first two.
    void (*weight_products)(std::size_t n, const Samples &x, const Samples *y, std::uint64_t *sums);
};

// For words of 32 bits, and of 64.
extern const Lanes portable_lanes[2], avx2_lanes[2];

} // namespace leakbench
