// Computes the power sums of sums.hpp with AVX2 and FMA, exactly for every input.
//
// A kernel takes a band, which is a small group of traces, and holds the sums of a few columns in
// registers as it goes through the band. Only functions marked LB_AVX2 use the instructions.
#pragma once

#include "sums.hpp"

#if defined(__x86_64__)
#define LB_AVX2 __attribute__((target("avx2,fma")))

#include <immintrin.h>

#include <type_traits>

namespace leakbench::avx2
{

inline bool supported()
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

// The most traces in a band. The kernels' overflow bounds depend on it.
constexpr std::size_t band = 16;

// Columns taken at a time, so that their sums stay in cache.
constexpr std::size_t tile = 4096;

// Traces taken at a time: 2^10 bands. See `High::Pending`.
constexpr std::size_t batch = band << 10;

// With fewer traces, `High` spends more on flushing than it saves.
constexpr std::size_t fewest = 6;

template <class T> struct Row {
    const T *samples;
    std::size_t length;
};

LB_AVX2 inline __m256i load(const void *from)
{
    return _mm256_loadu_si256(static_cast<const __m256i *>(from));
}

LB_AVX2 inline void add_to(std::int64_t *sums, __m256i more)
{
    _mm256_storeu_si256(reinterpret_cast<__m256i *>(sums), _mm256_add_epi64(load(sums), more));
}

// Accumulates y and y^2 in eight columns, for y of int16, two traces at a time.
//
// A pair's squares add to at most 2^31, which fits 32 bits unsigned. A band's do not, so they are
// summed twice: modulo 2^32, and without their last 16 bits (at most 2^18). Those last bits add to
// under 2^19, so the two sums determine them. The sum of y is at most 2^19 in size.
struct LowLanes {
    __m256i first, wrapped, upper;

    LB_AVX2 void add(__m256i pairs)
    {
        const __m256i squares = _mm256_madd_epi16(pairs, pairs);
        first = _mm256_add_epi32(first, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
        wrapped = _mm256_add_epi32(wrapped, squares);
        upper = _mm256_add_epi32(upper, _mm256_srli_epi32(squares, 16));
    }

    // Add the lanes to the sums. They are columns 0 to 3 and 8 to 11, counted from `low`.
    template <class T> LB_AVX2 void store(int count, std::int64_t *low, std::size_t width)
    {
        const __m256i lower = _mm256_sub_epi32(wrapped, _mm256_slli_epi32(upper, 16));
        if constexpr (std::is_unsigned_v<T>) {
            // x = y + 2^15, so x^2 = y^2 + 2^16 (y + 2^14). Both sums stay within 2^20.
            upper = _mm256_add_epi32(upper, first);
            upper = _mm256_add_epi32(upper, _mm256_set1_epi32(count << 14));
            first = _mm256_add_epi32(first, _mm256_set1_epi32(count << 15));
        }
        add_to(low, half<0>(first));
        add_to(low + 8, half<1>(first));
        add_to(low + width, _mm256_slli_epi64(half<0>(upper), 16) + half<0>(lower));
        add_to(low + width + 8, _mm256_slli_epi64(half<1>(upper), 16) + half<1>(lower));
    }

    template <int Which> LB_AVX2 static __m256i half(__m256i lanes)
    {
        return _mm256_cvtepi32_epi64(_mm256_extracti128_si256(lanes, Which));
    }
};

// Load sixteen samples, less 2^15 if they are unsigned. The prefetch may pass the trace's end, and
// cannot fault.
template <class T> LB_AVX2 __m256i load_signed(const T *x)
{
    __builtin_prefetch(reinterpret_cast<const void *>(reinterpret_cast<std::uintptr_t>(x) + 320));
    return std::is_signed_v<T> ? load(x) : _mm256_xor_si256(load(x), _mm256_set1_epi16(-32768));
}

// Adds x and x^2 straight into the sums.
struct Low {
    static constexpr std::size_t step = 16;
    const Sums &sums;

    template <class T>
    LB_AVX2 void columns(const Row<T> *rows, std::size_t count, std::size_t from, std::size_t to)
    {
        std::int64_t *const low = sums.low;
        const std::size_t width = sums.width;
        for (std::size_t s = from; s < to; s += step) {
            LowLanes left{}, right{};
            for (std::size_t i = 0; i + 1 < count; i += 2) {
                const __m256i a = load_signed(rows[i].samples + s);
                const __m256i b = load_signed(rows[i + 1].samples + s);
                left.add(_mm256_unpacklo_epi16(a, b));
                right.add(_mm256_unpackhi_epi16(a, b));
            }
            if (count % 2) {
                const __m256i last = load_signed(rows[count - 1].samples + s);
                left.add(_mm256_unpacklo_epi16(last, _mm256_setzero_si256()));
                right.add(_mm256_unpackhi_epi16(last, _mm256_setzero_si256()));
            }
            left.store<T>(int(count), low + s, width);
            right.store<T>(int(count), low + s + 4, width);
        }
    }

    template <class T> LB_AVX2 void tail(const T *x, std::size_t from, std::size_t to)
    {
        add_low(x + from, to - from, sums.low + from, sums.low + sums.width + from);
    }
};

// Sums multiples of 2^Shift, in four columns. It starts from a bias that keeps it between 2^52
// and 2^53 such units, where doubles are one unit apart and their bits count units. So it holds
// up to 2^52 units, or up to 2^51 either way if `Signed`.
template <bool Signed, int Shift = 0> struct Biased {
    static constexpr double bias = (Signed ? 0x1.8p52 : 0x1p52) * (std::int64_t(1) << Shift);
    __m256d sum = {bias, bias, bias, bias};

    LB_AVX2 void store(std::int64_t *units) const
    {
        add_to(units, _mm256_castpd_si256(sum) - _mm256_castpd_si256(_mm256_set1_pd(bias)));
    }
};

constexpr int split = 48;

// Sums products too long for a double. `coarse` rounds each to a multiple of 2^48, and `fine`
// takes what that lost: rounding to nearest, an integer of at most 2^47, which FMA gives exactly.
//
// A band's losses add to at most 2^51. A product is at most 65535^6 < 2^96 - 2^47, so a band's,
// rounded, add to under 2^52 units. Only x^5 of int16 is signed, and that is at most 2^75.
template <bool Signed> struct Products {
    Biased<Signed, split> coarse;
    Biased<true> fine;

    LB_AVX2 void add(__m256d a, __m256d b)
    {
        const __m256d next = _mm256_fmadd_pd(a, b, coarse.sum);
        fine.sum += _mm256_fmadd_pd(a, b, coarse.sum - next);
        coarse.sum = next;
    }

    LB_AVX2 void store(std::int64_t *units) const
    {
        coarse.store(units);
        fine.store(units + 4);
    }
};

template <class T> LB_AVX2 __m256d load_doubles(const T *x)
{
    const __m128i four = _mm_loadl_epi64(reinterpret_cast<const __m128i *>(x));
    return _mm256_cvtepi32_pd(std::is_signed_v<T> ? _mm_cvtepi16_epi32(four)
                                                  : _mm_cvtepu16_epi32(four));
}

// Gathers x^3 and above for one tile in 64 bits, until `flush` adds them to the sums.
template <std::size_t Powers> class High
{
public:
    static constexpr std::size_t step = 4;

    explicit High(const Sums &sums) : sums(sums), pending(std::min(tile, sums.width) / step) {}

    template <class T>
    LB_AVX2 void columns(const Row<T> *rows, std::size_t count, std::size_t from, std::size_t to)
    {
        for (std::size_t s = from; s < to; s += step) {
            // A band's cubes add to under 2^52 for uint16, and at most 2^49 in size for int16.
            Biased<std::is_signed_v<T>> third;
            Products<false> fourth, sixth;
            Products<std::is_signed_v<T>> fifth;
            for (std::size_t i = 0; i < count; i++) {
                const __m256d x = load_doubles(rows[i].samples + s);
                const __m256d square = x * x, cube = square * x;
                third.sum += cube;
                fourth.add(square, square);
                if constexpr (Powers == 6) {
                    fifth.add(cube, square);
                    sixth.add(cube, cube);
                }
            }
            Pending &out = pending[s % tile / step];
            third.store(out.cubes);
            fourth.store(out.products[0]);
            if constexpr (Powers == 6) {
                fifth.store(out.products[1]);
                sixth.store(out.products[2]);
            }
        }
    }

    template <class T> void tail(const T *x, std::size_t from, std::size_t to)
    {
        add_high<Powers>(x + from, to - from, sums.high + from, sums.width);
    }

    void flush(std::size_t from, std::size_t to)
    {
        const std::size_t width = sums.width;
        for (std::size_t s = from; s + step <= to; s += step) {
            Pending &in = pending[s % tile / step];
            Wide *const high = sums.high + s;
            for (std::size_t lane = 0; lane < step; lane++) {
                high[lane] += in.cubes[lane];
                for (std::size_t p = 0; p < Powers - 3; p++) {
                    const __int128 coarse = in.products[p][lane];
                    high[(p + 1) * width + lane] +=
                        coarse * (std::int64_t(1) << split) + in.products[p][step + lane];
                }
            }
            in = {};
        }
    }

private:
    // Holds the sums until `flush`. A band adds at most 2^52 to each, so a batch at most 2^62.
    struct Pending {
        std::int64_t cubes[step];
        std::int64_t products[Powers - 3][2 * step];
    };

    const Sums &sums;
    std::vector<Pending> pending;
};

// Give `kernel` the columns `from` to `to` of a band, whose traces come longest first. Each run of
// whole steps goes with the traces that cover it, and what is left of a trace goes alone.
template <class Kernel, class T>
void add_band(Kernel &kernel, const Row<T> *rows, std::size_t count, std::size_t from,
              std::size_t to)
{
    for (std::size_t done = from; count > 0; count--) {
        const Row<T> &shortest = rows[count - 1];
        const std::size_t end = std::clamp(shortest.length, from, to);
        const std::size_t whole = end - end % Kernel::step;
        if (done < whole) {
            kernel.columns(rows, count, done, whole);
            done = whole;
        }
        if (whole < end) {
            kernel.tail(shortest.samples, whole, end);
        }
    }
}

template <std::size_t Powers, class T>
void add_batch(const Row<T> *rows, std::size_t count, const Sums &sums)
{
    Low low{sums};
    [[maybe_unused]] std::conditional_t<(Powers > 2), High<Powers>, const Sums &> high(sums);
    for (std::size_t from = 0; from < rows[0].length; from += tile) {
        const std::size_t to = std::min(from + tile, rows[0].length);
        for (std::size_t i = 0; i < count && from < rows[i].length; i += band) {
            add_band(low, rows + i, std::min(band, count - i), from, to);
            if constexpr (Powers > 2) {
                add_band(high, rows + i, std::min(band, count - i), from, to);
            }
        }
        if constexpr (Powers > 2) {
            high.flush(from, to);
        }
    }
}

// Add the traces of class `label` to the sums. The processor must be `supported`.
template <class T> void add_powers(const Traces<T> &traces, std::uint8_t label, const Sums &sums)
{
    if (sums.powers > 2 &&
        std::size_t(std::count(traces.labels, traces.labels + traces.count, label)) < fewest) {
        return leakbench::add_powers(traces, label, sums);
    }
    const auto add = sums.powers == 2   ? add_batch<2, T>
                     : sums.powers == 4 ? add_batch<4, T>
                                        : add_batch<6, T>;
    const auto longer = [](const Row<T> &a, const Row<T> &b) { return a.length > b.length; };
    std::vector<Row<T>> rows;
    rows.reserve(std::min(batch, traces.count));
    for (std::size_t i = 0; i < traces.count;) {
        for (rows.clear(); i < traces.count && rows.size() < batch; i++) {
            if (traces.labels[i] == label) {
                rows.push_back({traces.row(i), traces.length(i)});
            }
        }
        if (!std::is_sorted(rows.begin(), rows.end(), longer)) {
            std::stable_sort(rows.begin(), rows.end(), longer);
        }
        if (!rows.empty()) {
            add(rows.data(), rows.size(), sums);
        }
    }
}

} // namespace leakbench::avx2

#endif
