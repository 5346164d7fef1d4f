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
#define LB_VECTORIZE _Pragma("GCC ivdep")
#endif

namespace leakbench
{
namespace
{

#ifdef LB_AVX2
constexpr std::size_t width = 8;
#else
constexpr std::size_t width = 4;
#endif

typedef Lane Bits __attribute__((vector_size(4 * width), may_alias));

struct Words {
    Bits bits;
    Words operator^(Words other) const { return {bits ^ other.bits}; }
};

// Return the Hamming weight of each byte. `sum_bytes` adds those up for each word.
Bits hamming_weight(Words words)
{
    const Bits x = words.bits;
#ifdef LB_AVX2
    const __m256i ones =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    return Bits(_mm256_shuffle_epi8(ones, __m256i(x & 0x0f0f0f0f))) +
           Bits(_mm256_shuffle_epi8(ones, __m256i(x >> 4 & 0x0f0f0f0f)));
#else
    const Bits pairs = x - (x >> 1 & 0x55555555);
    const Bits fours = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333);
    return (fours + (fours >> 4)) & 0x0f0f0f0f;
#endif
}

Bits sum_bytes(Bits bytes)
{
#ifdef LB_AVX2
    return Bits(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(bytes), _mm256_set1_epi8(1)),
                                  _mm256_set1_epi16(1)));
#else
    const Bits halves = (bytes & 0x00ff00ff) + (bytes >> 8 & 0x00ff00ff);
    return (halves + (halves >> 16)) & 0xffff;
#endif
}

Bits &at(Lane *row, std::size_t i)
{
    return *reinterpret_cast<Bits *>(row + i);
}
Bits at(const Lane *row, std::size_t i)
{
    return *reinterpret_cast<const Bits *>(row + i);
}

template <class Do> void each(std::size_t n, Lane *to, Do result)
{
    LB_VECTORIZE
    for (std::size_t i = 0; i < n / lane_group * lane_group; i++) {
        to[i] = result(i);
    }
}

std::int32_t as_signed(Lane x)
{
    return std::int32_t(x);
}
Lane mask_of(bool holds)
{
    return Lane(0) - holds;
}

template <class B>
void compute_with(Alu alu, std::size_t n, Lane *to, const Lane *x, B y, const Lane *c)
{
    auto all = [&](auto of) { each(n, to, [=](std::size_t i) { return Lane(of(x[i], y(i))); }); };
    switch (alu) {
    case Alu::copy:
        return each(n, to, y);
    case Alu::add:
        return all([](Lane a, Lane b) { return a + b; });
    case Alu::sub:
        return all([](Lane a, Lane b) { return a - b; });
    case Alu::bit_and:
        return all([](Lane a, Lane b) { return a & b; });
    case Alu::bit_or:
        return all([](Lane a, Lane b) { return a | b; });
    case Alu::bit_xor:
        return all([](Lane a, Lane b) { return a ^ b; });
    case Alu::shift_left:
        return all([](Lane a, Lane b) { return a << (b & 31) & mask_of(b < 32); });
    case Alu::shift_right:
        return all([](Lane a, Lane b) { return a >> (b & 31) & mask_of(b < 32); });
    case Alu::shift_right_signed:
        return all([](Lane a, Lane b) { return as_signed(a) >> (b < 31 ? b : 31); });
    case Alu::multiply:
        return all([](Lane a, Lane b) { return a * b; });
    case Alu::multiply_high:
        return all([](Lane a, Lane b) { return std::uint64_t(a) * b >> 32; });
    case Alu::multiply_high_signed:
        return all([](Lane a, Lane b) { return std::int64_t(as_signed(a)) * as_signed(b) >> 32; });
    case Alu::divide:
        return all([](Lane a, Lane b) { return b ? a / b : 0; });
    case Alu::divide_signed:
        return all(
            [](Lane a, Lane b) { return b ? std::int64_t(as_signed(a)) / as_signed(b) : 0; });
    case Alu::less:
        return all([](Lane a, Lane b) { return mask_of(a < b); });
    case Alu::less_signed:
        return all([](Lane a, Lane b) { return mask_of(as_signed(a) < as_signed(b)); });
    case Alu::leading_zeros:
        return all([](Lane a, Lane) { return a ? __builtin_clz(a) : 32; });
    case Alu::select:
        return each(n, to, [=](std::size_t i) { return (x[i] & c[i]) | (y(i) & ~c[i]); });
    }
}

void compute(Alu alu, std::size_t n, Lane *to, const Lane *a, const Lane *b, const Lane *c,
             Lane constant)
{
    if (b) {
        compute_with(alu, n, to, a, [=](std::size_t i) { return b[i]; }, c);
    } else {
        compute_with(alu, n, to, a, [=](std::size_t) { return constant; }, c);
    }
}

void condition(unsigned code, std::size_t n, Lane *to, const Flags &f)
{
    const Lane inverted = mask_of(code % 2);
    auto all = [&](auto of) { each(n, to, [&](std::size_t i) { return of(i) ^ inverted; }); };
    auto zero = [&](std::size_t i) { return mask_of(f.z.at[i] == 0); };
    auto at_least = [&](std::size_t i) { return mask_of(as_signed(f.n.at[i] ^ f.v.at[i]) >= 0); };
    switch (code / 2) {
    case 0:
        return all(zero);
    case 1:
        return all([&](std::size_t i) { return f.c.at[i]; });
    case 2:
        return all([&](std::size_t i) { return mask_of(as_signed(f.n.at[i]) < 0); });
    case 3:
        return all([&](std::size_t i) { return mask_of(as_signed(f.v.at[i]) < 0); });
    case 4:
        return all([&](std::size_t i) { return f.c.at[i] & ~zero(i); });
    case 5:
        return all(at_least);
    case 6:
        return all([&](std::size_t i) { return at_least(i) & ~zero(i); });
    default:
        return each(n, to, [](std::size_t) { return ~Lane(0); });
    }
}

bool all_are(std::size_t n, const Lane *row, Lane value)
{
    Lane others = 0;
    for (std::size_t i = 0; i < n / lane_group * lane_group; i++) {
        others |= row[i] ^ value;
    }
    return !others;
}

void extract(std::size_t n, Lane *to, const Lane *word, unsigned shift, Lane mask)
{
    each(n, to, [=](std::size_t i) { return word[i] >> shift & mask; });
}

void insert(std::size_t n, Lane *word, const Lane *value, unsigned shift, Lane mask)
{
    each(n, word,
         [=](std::size_t i) { return (word[i] & ~(mask << shift)) | (value[i] & mask) << shift; });
}

// Compute one beat's leakage. A lane whose condition fails leaves its wires as they are, and leaks
// nothing. `Drives` is the number of drives if it is known at compile time, and else 0.
template <bool Masked, std::size_t Drives>
void leak_with(std::size_t n, const Drive *listed, std::size_t drives, Drive access,
               const Lane *pass, Lane *address, Lane *data)
{
    Drive own[most_drives];
    drives = Drives ? Drives : drives;
    for (std::size_t k = 0; k < drives; k++) {
        own[k] = listed[k];
    }
    for (std::size_t i = 0; i < n; i += width) {
        const Bits runs = Masked ? at(pass, i) : ~Bits{};
        auto put = [&](Drive on, auto how) {
            Words wires{at(on.wires, i)};
            const Bits counted = how(wires, Words{(at(on.value, i) & runs) | (wires.bits & ~runs)});
            at(on.wires, i) = wires.bits;
            return counted;
        };
        Bits bytes{};
        for (std::size_t k = 0; k < drives; k++) {
            bytes += put(own[k], [](Words &wires, Words value) { return drive(wires, value); });
        }
        at(data, i) = sum_bytes(bytes) & runs;
        at(address, i) =
            access.wires ? sum_bytes(put(access, [](Words &wires,
                                                    Words value) { return toggles(wires, value); }))
                         : Bits{};
    }
}

void leak(std::size_t n, const Drive *listed, std::size_t drives, Drive access, const Lane *pass,
          Lane *address, Lane *data)
{
    const auto loop = pass          ? leak_with<true, 0>
                      : drives == 1 ? leak_with<false, 1>
                      : drives == 2 ? leak_with<false, 2>
                      : drives == 3 ? leak_with<false, 3>
                      : drives == 4 ? leak_with<false, 4>
                                    : leak_with<false, 0>;
    loop(n, listed, drives, access, pass, address, data);
}

void draw(std::size_t n, Noise &noise, const std::int16_t *table)
{
    Row *s = noise.state;
    Lane *low = noise.next[0].at, *high = noise.next[1].at;
    each(n, low, [=](std::size_t i) {
        lb_random random = {{s[0].at[i], s[1].at[i], s[2].at[i], s[3].at[i]}};
        const Lane word = lb_random_word(&random);
        for (int k = 0; k < 4; k++) {
            s[k].at[i] = random.s[k];
        }
        return word;
    });
    for (std::size_t i = 0; i < n; i++) {
        const Lane word = low[i];
        low[i] = Lane(table[word & 0xffff]);
        high[i] = Lane(table[word >> 16]);
    }
}

void power(std::size_t n, Lane *to, Lane control, const Lane *address, const Lane *data,
           const Lane *noise)
{
    each(n, to, [=](std::size_t i) {
        return Lane(power_code(int(control), int(address[i]), int(data[i]), int(noise[i])));
    });
}

// The squares of 256 samples of 12 bits add up within 32 bits. A cube is split at bit 18, so that
// the sums of its products fit 64 bits.
void sum(std::size_t n, const Lane *samples, const Lane *members, bool higher, Powers &powers)
{
    static_assert(max_lanes * power_max * power_max < 1ull << 32);
    n = n / lane_group * lane_group;
    Lane first = 0, second = 0;
    for (std::size_t i = 0; i < n; i++) {
        const Lane x = samples[i] & members[i];
        first += x;
        second += x * x;
    }
    powers.of[0] = first;
    powers.of[1] = second;
    if (!higher) {
        return;
    }
    using Wide = std::uint64_t;
    Lane tops = 0, bottoms = 0;
    Wide fourth = 0, fifth[2] = {}, sixth[3] = {};
    for (std::size_t i = 0; i < n; i++) {
        const Lane x = samples[i] & members[i], square = x * x, low = (square & 0x3ffff) * x;
        const Lane top = (square >> 18) * x + (low >> 18), bottom = low & 0x3ffff;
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
    powers.of[2] = (Wide(tops) << 18) + bottoms;
    powers.of[3] = fourth;
    powers.of[4] = (Widest(fifth[1]) << 18) + fifth[0];
    powers.of[5] = (Widest(sixth[2]) << 36) + (Widest(sixth[1]) << 19) + sixth[0];
}

} // namespace

#ifdef LB_AVX2
const Lanes avx2_lanes =
#else
const Lanes portable_lanes =
#endif
    {compute, condition, all_are, extract, insert, leak, draw, power, sum};

} // namespace leakbench
