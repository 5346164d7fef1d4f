// Receives the samples of the lock-step engine's lanes, and sums them by class.
#pragma once

#include <array>
#include <vector>

#include "lane_values.hpp"

namespace leakbench
{

inline constexpr Samples no_samples = {};

// Adds up the Hamming distances of one sample of every lane, as `Level` does for one trace.
class LaneLevel
{
public:
    explicit LaneLevel(Rows &rows) : rows_(rows) {}

    // A lane's sample is `common` plus, if it `varies`, its own part.
    unsigned common = 0;
    bool varies = false;
    Samples own; // valid only if it varies

    void operator()(const Value &a, const Value &b)
    {
        if (a.is_uniform() && b.is_uniform()) {
            common += hamming_distance(a.number(), b.number());
        } else if (!a.is(b)) {
            pending_[count_] = between(a, b);
            held_[2 * count_] = a, held_[2 * count_ + 1] = b;
            if (++count_ == most_distances) {
                finish();
            }
        }
    }

    // Add a distance `weight` times.
    void add(const Value &a, const Value &b, unsigned weight);

    void clear() { common = 0, varies = false; }

    // Count the distances that were added.
    void finish()
    {
        if (count_) {
            rows_.lanes.add_distances(rows_.n, pending_.data(), count_, varies ? own : no_samples,
                                      own);
            std::fill_n(held_.begin(), 2 * count_, Value());
            count_ = 0, varies = true;
        }
    }

    const Samples &own_or_zeros() const { return varies ? own : no_samples; }
    void keep_only(const LaneSet &ran); // make the sample of every other lane zero
    void saturate();                    // limit each sample to 12 bits
    void spread();                      // move `common` into each lane's own part

private:
    // Describe the distance between two values, of which at least one is a row.
    static Distance between(const Value &a, const Value &b)
    {
        const Value &row = a.is_uniform() ? b : a, &other = a.is_uniform() ? a : b;
        return {row.words(), other.is_uniform() ? nullptr : other.words(), other.number()};
    }

    Rows &rows_;
    std::size_t count_ = 0;
    std::array<Distance, most_distances> pending_;
    std::array<Value, 2 * most_distances> held_; // so that no row is used again
};

// One sample of some lanes.
struct LaneSample {
    std::uint32_t pc;
    const Value &bus; // the data address, or 0 without an access
    LaneLevel &address, &data;
};

// Receives one channel's power sums for the next samples, laid out as in analysis/native/sums.hpp.
struct Tile {
    unsigned channel; // control, address, data, power
    std::int64_t *low;
    std::uint64_t *high;
    std::size_t powers, width;
};

// Counts, by class and sample, the calls whose data addresses differ from the reference call's.
// analysis/native/paths.hpp defines the three arrays.
struct Divergence {
    std::vector<std::int32_t> other_address, first_address;
    std::vector<std::int64_t> witness;
};

// Sums the samples of calls that all take the path of a reference call, and stores no trace.
class LaneSums
{
public:
    // `fetch` and `bus` are the reference call's instruction address and data address at each
    // sample of the segment, which begins at sample `first` of a trace.
    LaneSums(std::vector<std::uint32_t> fetch, std::vector<std::uint32_t> bus, std::size_t first,
             std::vector<std::int16_t> noise, std::uint64_t seed, Mix mix);

    void start(const Rows &rows, std::size_t count, const std::int64_t *traces,
               const std::uint8_t *labels);
    // Write the next samples to these tiles.
    void use(std::vector<Tile> tiles);
    std::size_t in_tiles() const { return samples_ - tile_start_; }
    bool has_room() const { return in_tiles() < room_; }
    bool is_complete() const { return samples_ == fetch_.size(); }
    void add(const LaneSample &sample, unsigned control);

    Divergence divergence; // empty if every call had the reference's data addresses

private:
    void mix_power(const LaneSample &sample, unsigned control, const std::int16_t *noise);
    void compare_addresses(const Value &bus);
    void add_to(const Tile &tile, const Samples *samples, unsigned common);

    const std::vector<std::uint32_t> fetch_, bus_;
    const std::size_t first_;
    const std::vector<std::int16_t> table_;
    const std::uint64_t seed_;
    const Mix mix_;

    const Rows *rows_ = nullptr;
    std::vector<Tile> tiles_;
    std::size_t samples_ = 0, tile_start_ = 0, room_ = 0, in_class_[2] = {};
    LaneSet calls_ = {};
    std::array<std::uint8_t, max_lanes> labels_ = {}, address_differed_ = {};
    std::array<std::int64_t, max_lanes> traces_ = {};
    std::pair<std::size_t, std::size_t> span_[2]; // the range of lane groups that holds each class
    Samples members_[2], power_;
    Noise noise_;
};

} // namespace leakbench
