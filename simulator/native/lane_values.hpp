// A Value is one word of every lane of the lock-step engine, and Rows computes with them.
//
// Pointers, counters and table entries are the same in all lanes, so such a value is one number,
// and costs no loop. Any other is a row, which copies of the value share.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "instruction.hpp"
#include "lanes.hpp"

namespace leakbench
{

// Thrown when the engine gives up on its calls, which are then made in another way.
struct Declined {
    const char *reason;
};

inline LaneSet operator&(LaneSet a, const LaneSet &b)
{
    for (std::size_t k = 0; k < std::size(a.words); k++) {
        a.words[k] &= b.words[k];
    }
    return a;
}

inline LaneSet operator^(LaneSet a, const LaneSet &b)
{
    for (std::size_t k = 0; k < std::size(a.words); k++) {
        a.words[k] ^= b.words[k];
    }
    return a;
}

inline bool any(const LaneSet &set)
{
    std::uint64_t all = 0;
    for (const std::uint64_t word : set.words) {
        all |= word;
    }
    return all;
}

inline std::size_t count_of(const LaneSet &set)
{
    std::size_t count = 0;
    for (const std::uint64_t word : set.words) {
        count += __builtin_popcountll(word);
    }
    return count;
}

inline void insert(LaneSet &set, std::size_t lane)
{
    set.words[lane / 64] |= std::uint64_t(1) << lane % 64;
}

inline LaneSet first_lanes(std::size_t count)
{
    LaneSet set = {};
    for (std::size_t lane = 0; lane < count; lane++) {
        insert(set, lane);
    }
    return set;
}

// Return the lowest lane of a set that is not empty.
inline std::size_t first_lane(const LaneSet &set)
{
    std::size_t k = 0;
    while (!set.words[k]) {
        k++;
    }
    return 64 * k + __builtin_ctzll(set.words[k]);
}

inline bool contains(const LaneSet &set, std::size_t lane)
{
    return set.words[lane / 64] >> lane % 64 & 1;
}

// Return the fewest lanes, in whole lane groups, that reach past the last of a set.
inline std::size_t width_of(const LaneSet &set)
{
    std::size_t k = std::size(set.words) - 1;
    while (k && !set.words[k]) {
        k--;
    }
    return 64 * k + (set.words[k] >> lane_group ? 64 : lane_group);
}

template <class Do> void each_lane(const LaneSet &set, Do visit)
{
    for (std::size_t k = 0; k < std::size(set.words); k++) {
        for (std::uint64_t left = set.words[k]; left; left &= left - 1) {
            visit(64 * k + __builtin_ctzll(left));
        }
    }
}

// The head of a row, whose words follow it.
struct alignas(64) Row {
    std::size_t users;
    Row *next, **unused; // the next row that is not in use, and the first

    void *words() { return this + 1; }
};

class Value
{
public:
    explicit Value(std::uint64_t number = 0) : number_(number) {}
    explicit Value(Row &row) : row_(&row) { row.users = 1; }
    Value(const Value &other) : row_(other.row_), number_(other.number_)
    {
        if (row_) {
            row_->users++;
        }
    }
    Value(Value &&other) noexcept : row_(std::exchange(other.row_, nullptr)), number_(other.number_)
    {
    }
    Value &operator=(Value other)
    {
        std::swap(row_, other.row_);
        number_ = other.number_;
        return *this;
    }
    ~Value()
    {
        if (row_ && !--row_->users) {
            row_->next = std::exchange(*row_->unused, row_);
        }
    }

    bool is_uniform() const { return !row_; }
    std::uint64_t number() const { return number_; } // of a uniform value
    void *words() const { return row_->words(); }    // of any other
    bool is_shared() const { return row_->users > 1; }
    // Return true only if both are the same number, or the same row.
    bool is(const Value &other) const { return row_ == other.row_ && number_ == other.number_; }

private:
    Row *row_ = nullptr;
    std::uint64_t number_ = 0;
};

// Owns the rows of one engine, and must outlive its values.
class Rows
{
public:
    const Lanes &lanes;
    const unsigned word; // in bytes
    std::size_t all = 0; // the lanes in use
    std::size_t n = 0;   // the first so many are computed; a result is undefined in the others
    std::array<std::uint16_t, max_lanes> call_in = {}; // the number of the call in each lane

    // Computes all lanes for as long as it exists.
    class Widened
    {
    public:
        explicit Widened(Rows &rows) : n_(rows.n), before_(std::exchange(rows.n, rows.all)) {}
        ~Widened() { n_ = before_; }

    private:
        std::size_t &n_, before_;
    };

    Rows(const Lanes &loops, unsigned word_bytes) : lanes(loops), word(word_bytes)
    {
        for (std::size_t op = 0; op < std::size(loops_); op++) {
            for (unsigned size = 0; size < 4; size++) {
                loops_[op][size] = lanes.operation(Op(op), 8 << size);
            }
        }
    }

    std::uint64_t ones() const { return ~std::uint64_t(0) >> (64 - 8 * word); }

    std::size_t size() const { return blocks_.size() * rows_at_once; }

    // Exchange the calls of some pairs of lanes, in every value.
    void swap_lanes(const std::vector<std::pair<std::size_t, std::size_t>> &pairs)
    {
        auto swap = [&](auto *words) {
            for (const auto &[a, b] : pairs) {
                std::swap(words[a], words[b]);
            }
        };
        swap(call_in.data());
        for (const auto &block : blocks_) {
            for (Row *row = &block[0]; row != &block[0] + rows_at_once * heads(); row += heads()) {
                if (row->users) {
                    word == 8 ? swap(static_cast<std::uint64_t *>(row->words()))
                              : swap(static_cast<std::uint32_t *>(row->words()));
                }
            }
        }
    }

    // Return a row of its own, with any contents.
    Value fresh()
    {
        if (!unused_) {
            grow();
        }
        return Value(*std::exchange(unused_, unused_->next));
    }

    // Return the value as a row.
    Value spread(const Value &value)
    {
        if (!value.is_uniform()) {
            return value;
        }
        Value row = fresh();
        lanes.fill(n, row.words(), value.number());
        return row;
    }

    // Return all ones in the lanes of a set, and zero in the others.
    Value mask(const LaneSet &set)
    {
        Value row = fresh();
        lanes.expand(n, row.words(), set);
        return row;
    }

    std::uint64_t get(const Value &value, std::size_t lane) const
    {
        return value.is_uniform() ? value.number()
               : word == 8        ? static_cast<const std::uint64_t *>(value.words())[lane]
                                  : static_cast<const std::uint32_t *>(value.words())[lane];
    }

    // Change one lane of a value, and of no copy of it.
    void set(Value &value, std::size_t lane, std::uint64_t number)
    {
        if (value.is_uniform()) {
            value = spread(value);
        } else if (value.is_shared()) {
            value = loop(Op::bit_or, 8 * word, value, Value(), value);
        }
        store_bytes(static_cast<char *>(value.words()) + lane * word, word, number);
    }

    // Return those of some lanes in which a value is not `number`.
    LaneSet differing(const Value &value, std::uint64_t number, const LaneSet &among) const
    {
        if (value.is_uniform()) {
            return value.number() == number ? LaneSet{} : among;
        }
        return lanes.differing(n, value.words(), number) & among;
    }

    // Return the number that a value has in all of some lanes, if there is one.
    std::optional<std::uint64_t> common(const Value &value, const LaneSet &among) const
    {
        if (value.is_uniform()) {
            return value.number();
        }
        const std::uint64_t first = get(value, first_lane(among));
        return any(differing(value, first, among)) ? std::nullopt : std::optional(first);
    }

    Value compute(const Step &step, const Value &a, const Value &b, const Value &c)
    {
        if (step.op == Op::mix || (a.is_uniform() && b.is_uniform() && c.is_uniform())) {
            return Value(step.evaluate(a.number(), b.number(), c.number()));
        }
        return step.op == Op::copy     ? b
               : step.op == Op::select ? select(c, a, b)
                                       : loop(step.op, step.bits, a, b, c);
    }

    // Return an operation on two whole words. With zero as the second, it must give the first.
    Value combine(Op op, const Value &a, const Value &b)
    {
        if (a.is_uniform() && b.is_uniform()) {
            return Value(evaluator(op, 8 * word, word)(a.number(), b.number(), 0));
        }
        return b.is(Value()) ? a : loop(op, 8 * word, a, b, Value());
    }

    // Return the bits of `a` where `mask` has ones, and elsewhere those of `b`.
    Value select(const Value &mask, const Value &a, const Value &b)
    {
        if (a.is(b) || mask.is(Value(ones()))) {
            return a;
        }
        return mask.is(Value()) ? b : loop(Op::select, 8 * word, a, b, spread(mask));
    }

    // Return `bits` bits of a word, from bit `shift` up.
    Value extract(const Value &from, unsigned shift, unsigned bits)
    {
        const std::uint64_t mask = ~std::uint64_t(0) >> (64 - bits);
        if (from.is_uniform()) {
            return Value(from.number() >> shift & mask);
        }
        if (bits == 8 * word) {
            return from;
        }
        Value result = fresh();
        lanes.extract(n, result.words(), from.words(), shift, mask);
        return result;
    }

    // Return a word whose `bits` bits from bit `shift` up are the low bits of `value`.
    Value insert(const Value &into, const Value &value, unsigned shift, unsigned bits)
    {
        const std::uint64_t mask = ~std::uint64_t(0) >> (64 - bits);
        if (bits == 8 * word) {
            return value;
        }
        if (into.is_uniform() && value.is_uniform()) {
            return Value((into.number() & ~(mask << shift)) | (value.number() & mask) << shift);
        }
        Value result = fresh();
        lanes.insert(n, result.words(), spread(into).words(), spread(value).words(), shift, mask);
        return result;
    }

private:
    static constexpr std::size_t rows_at_once = 64, most_words = 256 << 10; // in bytes of one lane

    Value loop(Op op, unsigned bits, const Value &a, const Value &b, const Value &c)
    {
        // A number can stand for a row only if all its elements are the same.
        const std::uint64_t number = b.number();
        const bool repeats = bits == 8 * word || number >> bits == (number & ones() >> bits);
        const bool constant = b.is_uniform() && repeats;
        const Value first = spread(a), second = constant ? Value() : spread(b);
        Value result = fresh();
        loops_[int(op)][__builtin_ctz(bits) - 3](n * word, result.words(), first.words(),
                                                 constant ? nullptr : second.words(),
                                                 c.is_uniform() ? nullptr : c.words(), number);
        return result;
    }

    // Return the size of a row with its words, in heads.
    std::size_t heads() const { return 1 + max_lanes * word / sizeof(Row); }

    void grow()
    {
        if (blocks_.size() * rows_at_once * word >= most_words) {
            throw Declined{"over 256 KiB of memory differs between calls"};
        }
        Row *block = blocks_.emplace_back(std::make_unique<Row[]>(rows_at_once * heads())).get();
        for (Row *row = block; row != block + rows_at_once * heads(); row += heads()) {
            *row = {0, unused_, &unused_};
            unused_ = row;
        }
    }

    Compute loops_[int(Op::mix)][4];
    std::vector<std::unique_ptr<Row[]>> blocks_;
    Row *unused_ = nullptr;
};

} // namespace leakbench
