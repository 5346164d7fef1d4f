// Accumulates exact power sums of integer samples, and derives central moments from them.
//
// Samples have at most 16 bits and a class at most 2^31 traces. Then sums of x and x^2 stay
// under 2^63 and sums of x^3 ... x^6 under 2^127, so no addition rounds or overflows, and the
// order of the additions cannot change a result.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace leakbench
{

constexpr std::size_t max_power = 6;

// Views traces of any lengths in one buffer. Trace i runs from starts[i] up to starts[i + 1].
template <class T> struct Traces {
    const T *samples;
    const std::int64_t *starts;
    const std::uint8_t *labels;
    std::size_t count;

    const T *row(std::size_t i) const { return samples + starts[i]; }
    std::size_t length(std::size_t i) const { return starts[i + 1] - starts[i]; }
};

// A 128-bit sum. NumPy owns the arrays, and does not promise 16-byte alignment.
typedef __int128 Wide __attribute__((aligned(8), may_alias));

// Views one class's sums: x and x^2 in `low`, and higher powers in `high`. Each power has a row of
// `width` samples.
struct Sums {
    std::int64_t *low;
    Wide *high;
    std::size_t powers;
    std::size_t width;
};

template <class T>
void add_low(const T *x, std::size_t n, std::int64_t *__restrict first,
             std::int64_t *__restrict second)
{
    for (std::size_t s = 0; s < n; s++) {
        const std::int32_t value = x[s];
        first[s] += value;
        second[s] += std::uint32_t(value) * std::uint32_t(value);
    }
}

template <std::size_t Powers, class T>
void add_high(const T *x, std::size_t n, Wide *sums, std::size_t width)
{
    for (std::size_t s = 0; s < n; s++) {
        const std::int64_t square = std::int64_t(x[s]) * x[s];
        const std::int64_t cube = square * x[s];
        sums[s] += cube;
        sums[width + s] += std::uint64_t(square) * std::uint64_t(square);
        if constexpr (Powers == 6) {
            sums[2 * width + s] += __int128(cube) * square;
            sums[3 * width + s] += __int128(cube) * cube;
        }
    }
}

// Add the traces of class `label`, a tile of columns at a time, so that the sums stay in cache.
template <class T> void add_powers(const Traces<T> &traces, std::uint8_t label, const Sums &sums)
{
    constexpr std::size_t tile = 256;
    for (std::size_t from = 0; from < sums.width; from += tile) {
        for (std::size_t i = 0; i < traces.count; i++) {
            if (traces.labels[i] != label || traces.length(i) <= from) {
                continue;
            }
            const T *x = traces.row(i) + from;
            const std::size_t n = std::min(tile, traces.length(i) - from);
            add_low(x, n, sums.low + from, sums.low + sums.width + from);
            if (sums.powers == 4) {
                add_high<4>(x, n, sums.high + from, sums.width);
            } else if (sums.powers == 6) {
                add_high<6>(x, n, sums.high + from, sums.width);
            }
        }
    }
}

// Turn sums of (x - a)^p into sums of (x - a - by)^p, in place, by the binomial theorem.
template <class T> void shift_sums(T *sum, std::size_t powers, T by)
{
    for (std::size_t round = 0; round < powers; round++) {
        for (std::size_t p = powers; p > round; p--) {
            sum[p] -= by * sum[p - 1];
        }
    }
}

// Write the mean to row 0 of `out`, and the p-th central moment to row p - 1.
//
// Sums are first moved to the integer nearest the mean. That is exact, as the true results fit
// in 128 bits and unsigned arithmetic wraps; the step that rounds then moves them by at most 1/2.
inline void central_moments(const std::int64_t *counts, const Sums &sums, double *out)
{
    for (std::size_t s = 0; s < sums.width; s++) {
        const std::int64_t n = counts[s];
        if (n == 0) {
            continue;
        }
        unsigned __int128 exact[max_power + 1] = {static_cast<unsigned __int128>(n)};
        for (std::size_t p = 1; p <= sums.powers; p++) {
            exact[p] = p <= 2 ? __int128(sums.low[(p - 1) * sums.width + s])
                              : sums.high[(p - 3) * sums.width + s];
        }
        const std::int64_t centre = (2 * sums.low[s] + (sums.low[s] < 0 ? -n : n)) / (2 * n);
        shift_sums<unsigned __int128>(exact, sums.powers, centre);
        long double moment[max_power + 1] = {};
        for (std::size_t p = 0; p <= sums.powers; p++) {
            moment[p] = static_cast<long double>(__int128(exact[p])) / n;
        }
        const long double rest = moment[1];
        shift_sums(moment, sums.powers, rest);
        out[s] = double(centre + rest);
        for (std::size_t p = 2; p <= sums.powers; p++) {
            out[(p - 1) * sums.width + s] = double(moment[p]);
        }
    }
}

// Write the mean and central moments of the floating-point traces of class `label`, in two passes.
//
// `out` has the rows of `central_moments`. The mean is given relative to `origin`, which keeps its
// precision when the signal has a large offset.
inline void float_moments(const Traces<double> &traces, std::uint8_t label, const double *origin,
                          std::size_t powers, std::size_t width, double *out)
{
    std::vector<double> count(width);
    for (std::size_t i = 0; i < traces.count; i++) {
        for (std::size_t s = 0; traces.labels[i] == label && s < traces.length(i); s++) {
            // A running mean, so that a constant sample's is exactly its value.
            out[s] += (traces.row(i)[s] - origin[s] - out[s]) / ++count[s];
        }
    }
    for (std::size_t i = 0; i < traces.count; i++) {
        for (std::size_t s = 0; traces.labels[i] == label && s < traces.length(i); s++) {
            const double deviation = traces.row(i)[s] - origin[s] - out[s];
            double term = deviation / count[s];
            for (std::size_t p = 2; p <= powers; p++) {
                term *= deviation;
                out[(p - 1) * width + s] += term;
            }
        }
    }
}

} // namespace leakbench
