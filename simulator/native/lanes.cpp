// Implements the loops of lanes.hpp.
//
// Nothing here may call an inline function of a library: the linker could hand the copy that was
// compiled for AVX2 to the rest of the program.
#include "lanes.hpp"

#include "model.hpp"

#ifdef LB_AVX2
#include <immintrin.h>
#endif

// A row may be both an operand and the result, but rows never overlap in part.
#ifdef __clang__
#define LB_VECTORIZE _Pragma("clang loop vectorize(assume_safety)")
#else
#define LB_VECTORIZE _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

namespace leakbench
{
namespace
{

#ifdef LB_AVX2
constexpr std::size_t vector_bytes = 32;
#else
constexpr std::size_t vector_bytes = 16;
#endif

typedef std::uint64_t Bits __attribute__((vector_size(vector_bytes), may_alias));

// Return the Hamming weight of each byte.
Bits weigh_bytes(Bits x)
{
    constexpr std::uint64_t nibbles = 0x0f0f0f0f0f0f0f0f;
#ifdef LB_AVX2
    const __m256i ones =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    return Bits(_mm256_shuffle_epi8(ones, __m256i(x & nibbles))) +
           Bits(_mm256_shuffle_epi8(ones, __m256i(x >> 4 & nibbles)));
#else
    const Bits pairs = x - (x >> 1 & 0x5555555555555555);
    const Bits fours = (pairs & 0x3333333333333333) + (pairs >> 2 & 0x3333333333333333);
    return (fours + (fours >> 4)) & nibbles;
#endif
}

// Add up the bytes of each word of four vectors, and add those sums to as many samples.
template <class Word>
void add_bytes(const Bits (&bytes)[4], const std::uint16_t *from, std::uint16_t *to)
{
#ifdef LB_AVX2
    __m256i sums[4];
    for (int k = 0; k < 4; k++) {
        sums[k] = sizeof(Word) == 8 ? _mm256_sad_epu8(__m256i(bytes[k]), __m256i{})
                                    : _mm256_maddubs_epi16(__m256i(bytes[k]), _mm256_set1_epi8(1));
    }
    auto add = [=](int k, __m256i more) {
        reinterpret_cast<__m256i *>(to)[k] =
            _mm256_add_epi16(reinterpret_cast<const __m256i *>(from)[k], more);
    };
    // These instructions work within each half of a vector, so the results need sorting.
    if constexpr (sizeof(Word) == 8) {
        const __m256i packed = _mm256_packus_epi32(_mm256_packus_epi32(sums[0], sums[1]),
                                                   _mm256_packus_epi32(sums[2], sums[3]));
        add(0, _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    } else {
        for (int k = 0; k < 2; k++) {
            add(k, _mm256_permute4x64_epi64(_mm256_hadd_epi16(sums[2 * k], sums[2 * k + 1]), 0xd8));
        }
    }
#else
    constexpr Word low_bytes = Word(0x00ff00ff00ff00ff), halves = Word(0x0001000100010001);
    const Word *words = reinterpret_cast<const Word *>(bytes);
    for (std::size_t i = 0; i < 4 * vector_bytes / sizeof(Word); i++) {
        const Word pairs = (words[i] & low_bytes) + (words[i] >> 8 & low_bytes);
        to[i] = from[i] + std::uint16_t(Word(pairs * halves) >> (8 * sizeof(Word) - 16));
    }
#endif
}

// Set each of `count` elements, which is a multiple of `lane_group`.
template <class T, class Do> void each(std::size_t count, T *to, Do result)
{
    count = count / lane_group * lane_group;
    LB_VECTORIZE
    for (std::size_t i = 0; i < count; i++) {
        to[i] = T(result(i));
    }
}

template <Op op, class T>
void compute(std::size_t bytes, void *to, const void *a, const void *b, const void *c,
             std::uint64_t constant)
{
    const auto *x = static_cast<const T *>(a), *y = static_cast<const T *>(b),
               *z = static_cast<const T *>(c);
    auto run = [=](auto second) {
        each(bytes / sizeof(T), static_cast<T *>(to), [=](std::size_t i) {
            return apply<op, T>(x[i], second(i), op == Op::select ? z[i] : 0);
        });
    };
    if (b) {
        run([=](std::size_t i) { return y[i]; });
    } else {
        run([=](std::size_t) { return T(constant); });
    }
}

Compute operation(Op op, unsigned bits)
{
    return with_types(op, bits, [](auto tag, auto element) -> Compute {
        return compute<tag(), decltype(element)>;
    });
}

template <class Word> void fill(std::size_t n, void *to, std::uint64_t value)
{
    each(n, static_cast<Word *>(to), [=](std::size_t) { return value; });
}

template <class Word> void expand(std::size_t n, void *to, const LaneSet &set)
{
    for (std::size_t first = 0; first < n; first += lane_group) {
        const auto bits = Word(set.words[first / 64] >> first % 64);
        each(lane_group, static_cast<Word *>(to) + first,
             [=](std::size_t i) { return Word(0) - (bits >> Word(i) & 1); });
    }
}

template <class Word> LaneSet differing(std::size_t n, const void *row, std::uint64_t value)
{
    LaneSet set = {};
    const auto *words = static_cast<const Word *>(row);
    for (std::size_t first = 0; first < n; first += lane_group) {
        std::uint32_t same = 0;
#ifdef LB_AVX2
        for (std::size_t i = 0; i < lane_group; i += vector_bytes / sizeof(Word)) {
            const __m256i x = *reinterpret_cast<const __m256i *>(words + first + i);
            same |=
                std::uint32_t(sizeof(Word) == 8 ? _mm256_movemask_pd(__m256d(_mm256_cmpeq_epi64(
                                                      x, _mm256_set1_epi64x(std::int64_t(value)))))
                                                : _mm256_movemask_ps(__m256(_mm256_cmpeq_epi32(
                                                      x, _mm256_set1_epi32(std::int32_t(value))))))
                << i;
        }
#else
        for (std::size_t i = 0; i < lane_group; i++) {
            same |= std::uint32_t(words[first + i] == Word(value)) << i;
        }
#endif
        set.words[first / 64] |= std::uint64_t(~same) << first % 64;
    }
    return set;
}

template <class Word>
void extract(std::size_t n, void *to, const void *word, unsigned shift, std::uint64_t mask)
{
    const auto *from = static_cast<const Word *>(word);
    each(n, static_cast<Word *>(to), [=](std::size_t i) { return from[i] >> shift & Word(mask); });
}

template <class Word>
void insert(std::size_t n, void *to, const void *word, const void *value, unsigned shift,
            std::uint64_t mask)
{
    const auto *old = static_cast<const Word *>(word), *bits = static_cast<const Word *>(value);
    const auto field = Word(mask << shift);
    each(n, static_cast<Word *>(to),
         [=](std::size_t i) { return (old[i] & ~field) | (bits[i] << shift & field); });
}

template <class Word>
void add_distances(std::size_t n, const Distance *distances, std::size_t count, const Samples &from,
                   Samples &to)
{
    constexpr std::uint64_t each_word = sizeof(Word) == 8 ? 1 : 0x100000001;
    constexpr std::size_t per_vector = vector_bytes / sizeof(Word);
    for (std::size_t v = 0; v < n / per_vector; v += 4) {
        Bits bytes[4] = {};
        for (const Distance *d = distances; d != distances + count; d++) {
            const Bits *a = static_cast<const Bits *>(d->a) + v;
            if (d->b) {
                for (int k = 0; k < 4; k++) {
                    bytes[k] += weigh_bytes(a[k] ^ static_cast<const Bits *>(d->b)[v + k]);
                }
            } else {
                for (int k = 0; k < 4; k++) {
                    bytes[k] += weigh_bytes(a[k] ^ d->constant * each_word);
                }
            }
        }
        add_bytes<Word>(bytes, from.at + v * per_vector, to.at + v * per_vector);
    }
}

void transpose(std::size_t n, const Samples *rows, std::uint16_t *to)
{
    typedef std::uint16_t Eight __attribute__((vector_size(16), may_alias));
    for (std::size_t lane = 0; lane < n; lane += 8) {
        for (std::size_t row = 0; row < block_rows; row += 8) {
            Eight square[8], mixed[8];
            for (int k = 0; k < 8; k++) {
                square[k] = *reinterpret_cast<const Eight *>(rows[row + k].at + lane);
            }
            // Three perfect shuffles of the rows transpose a square of eight.
            for (int round = 0; round < 3; round++) {
                for (int k = 0; k < 4; k++) {
                    const Eight a = square[k], b = square[k + 4];
                    mixed[2 * k] = Eight{a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
                    mixed[2 * k + 1] = Eight{a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
                }
                for (int k = 0; k < 8; k++) {
                    square[k] = mixed[k];
                }
            }
            for (int k = 0; k < 8; k++) {
                *reinterpret_cast<Eight *>(to + (lane + k) * block_rows + row) = square[k];
            }
        }
    }
}

void draw(std::size_t n, Noise &noise, std::size_t samples, const std::int16_t *table)
{
    alignas(64) std::uint32_t words[max_lanes];
    auto *s = noise.state;
    for (std::size_t row = 0; row < samples; row += 2) {
        each(n, words, [=](std::size_t i) {
            lb_random random = {{s[0][i], s[1][i], s[2][i], s[3][i]}};
            const std::uint32_t word = lb_random_word(&random);
            for (int k = 0; k < 4; k++) {
                s[k][i] = random.s[k];
            }
            return word;
        });
        if (table) {
            each(n, noise.next[row], [&](std::size_t i) { return table[words[i] & 0xffff]; });
            each(n, noise.next[row + 1], [&](std::size_t i) { return table[words[i] >> 16]; });
        }
    }
}

void power(std::size_t n, Samples &to, unsigned level, const Samples &address, const Samples &data,
           const std::int16_t *noise)
{
    each(n, to.at, [&](std::size_t i) {
        return power_code(int(level), address.at[i], data.at[i], noise[i]);
    });
}

// The squares of so many samples of 12 bits add up within 32 bits.
constexpr std::size_t summed_at_once = 256;

// Add to the powers of at most that many. A cube is split at bit 18, so that the sums of its
// products fit 64 bits.
void add_powers(std::size_t n, const std::uint16_t *samples, const std::uint16_t *members,
                bool higher, Powers &powers)
{
    static_assert(summed_at_once * power_max * power_max < 1ull << 32);
    using Narrow = std::uint32_t;
    n = n / lane_group * lane_group;
    Narrow first = 0, second = 0;
    for (std::size_t i = 0; i < n; i++) {
        const auto x = std::int16_t(samples[i] & members[i]), minus_one = std::int16_t(members[i]);
        first += Narrow(x * minus_one); // a product, since one instruction adds those up in pairs
        second += Narrow(x * x);
    }
    powers.of[0] += Narrow(0 - first);
    powers.of[1] += second;
    if (!higher) {
        return;
    }
    using Wide = std::uint64_t;
    Narrow tops = 0, bottoms = 0;
    Wide fourth = 0, fifth[2] = {}, sixth[3] = {};
    for (std::size_t i = 0; i < n; i++) {
        const Narrow x = samples[i] & members[i], square = x * x, low = (square & 0x3ffff) * x;
        const Narrow top = (square >> 18) * x + (low >> 18), bottom = low & 0x3ffff;
        tops += top;
        bottoms += bottom;
        fourth += Wide(square) * square;
        fifth[0] += Wide(bottom) * square;
        fifth[1] += Wide(top) * square;
        sixth[0] += Wide(bottom) * bottom;
        sixth[1] += Wide(bottom) * top;
        sixth[2] += Wide(top) * top;
    }
    using Widest = unsigned __int128;
    powers.of[2] += (Wide(tops) << 18) + bottoms;
    powers.of[3] += fourth;
    powers.of[4] += (Widest(fifth[1]) << 18) + fifth[0];
    powers.of[5] += (Widest(sixth[2]) << 36) + (Widest(sixth[1]) << 19) + sixth[0];
}

void sum(std::size_t n, const std::uint16_t *samples, const std::uint16_t *members, bool higher,
         Powers &powers)
{
    for (std::size_t p = 0; p < (higher ? 6 : 2); p++) {
        powers.of[p] = 0;
    }
    for (std::size_t at = 0; at < n; at += summed_at_once) {
        add_powers(n - at < summed_at_once ? n - at : summed_at_once, samples + at, members + at,
                   higher, powers);
    }
}

// Exchange, in squares of bits, the blocks of `side` bits that lie off the diagonal.
template <unsigned bits, unsigned side> void transpose_bits(BitPlanes &planes)
{
    constexpr std::uint64_t low = ~std::uint64_t(0) / ((std::uint64_t(1) << side) + 1);
    for (unsigned first = 0; first < bits; first += 2 * side) {
        Bits *__restrict upper = reinterpret_cast<Bits *>(planes.of[first]);
        Bits *__restrict lower = reinterpret_cast<Bits *>(planes.of[first + side]);
        for (std::size_t v = 0; v < side * sizeof planes.of[0] / vector_bytes; v++) {
            const Bits swapped = (upper[v] >> side ^ lower[v]) & low;
            lower[v] ^= swapped;
            upper[v] ^= swapped << side;
        }
    }
    if constexpr (side > 1) {
        transpose_bits<bits, side / 2>(planes);
    }
}

template <class Word> std::uint64_t bit_planes(std::size_t n, const void *row, BitPlanes &planes)
{
    const auto *from = static_cast<const Word *>(row);
    auto *words = reinterpret_cast<Word *>(planes.of);
    Word used = 0;
    for (std::size_t i = 0, end = n / lane_group * lane_group; i < end; i++) {
        used |= words[i] = from[i];
    }
    each(max_lanes - n, words + n, [](std::size_t) { return 0; });
    if (used) {
        transpose_bits<8 * sizeof(Word), 4 * sizeof(Word)>(planes);
    }
    return used;
}

void count_ones(const BitPlanes &planes, std::uint64_t used, unsigned reach, std::uint32_t *counts)
{
    for (unsigned bit = 0; bit < 64 && used >> bit; bit++) {
        const unsigned lowest = bit > reach ? bit - reach : 0;
        for (unsigned other = lowest; used >> bit & 1 && other <= bit; other++) {
            unsigned both = 0;
            for (std::size_t k = 0; k < max_lanes / 64; k++) {
                both += __builtin_popcountll(planes.of[bit][k] & planes.of[other][k]);
            }
            counts[other - lowest] += both;
        }
        counts += bit - lowest + 1;
    }
}

void weight_products(std::size_t n, const Samples &xs, const Samples *ys, std::uint64_t *sums)
{
    constexpr std::size_t at_once = 128; // so that a sum of 64^4 fits 32 bits
    for (std::size_t first = 0; first < n; first += at_once) {
        const std::size_t count =
            (n - first < at_once ? n - first : at_once) / lane_group * lane_group;
        std::uint32_t own[weight_sums] = {};
        for (std::size_t i = first; i < first + count; i++) {
            const auto x = std::int16_t(xs.at[i]);
            own[0] += x, own[1] += x * x;
        }
        for (std::size_t i = first; ys && i < first + count; i++) {
            const auto x = std::int16_t(xs.at[i]), y = std::int16_t(ys->at[i]);
            const auto xy = std::int16_t(x * y);
            own[2] += y, own[3] += y * y, own[4] += x * y;
            own[5] += xy * x, own[6] += xy * y, own[7] += xy * xy;
        }
        for (std::size_t k = 0; k < weight_sums; k++) {
            sums[k] += own[k];
        }
    }
}

template <class Word>
constexpr Lanes loops = {operation,
                         fill<Word>,
                         expand<Word>,
                         differing<Word>,
                         extract<Word>,
                         insert<Word>,
                         add_distances<Word>,
                         transpose,
                         draw,
                         power,
                         sum,
                         bit_planes<Word>,
                         count_ones,
                         weight_products};

} // namespace

#ifdef LB_AVX2
const Lanes avx2_lanes[2] =
#else
const Lanes portable_lanes[2] =
#endif
    {loops<std::uint32_t>, loops<std::uint64_t>};

} // namespace leakbench
