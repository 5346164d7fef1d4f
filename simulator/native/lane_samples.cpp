#include "lane_samples.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace leakbench
{

enum Channel { control_channel, address_channel, data_channel, power_channel };

void LaneLevel::add(const Value &a, const Value &b, unsigned weight)
{
    if (weight <= 2) { // counting again is then faster than multiplying
        for (unsigned k = 0; k < weight; k++) {
            (*this)(a, b);
        }
    } else if (a.is_uniform() && b.is_uniform()) {
        common += weight * hamming_distance(a.number(), b.number());
    } else if (!a.is(b)) {
        const Distance distance = between(a, b);
        const Samples &from = own_or_zeros();
        Samples once;
        rows_.lanes.add_distances(rows_.n, &distance, 1, no_samples, once);
        for (std::size_t lane = 0, n = rows_.n; lane < n; lane++) {
            const auto sum = std::int16_t(from.at[lane] + weight * once.at[lane]);
            own.at[lane] = std::min<std::int16_t>(sum, power_max);
        }
        varies = true;
    }
}

void LaneLevel::spread()
{
    const auto more = std::uint16_t(common);
    const Samples &from = own_or_zeros();
    for (std::size_t lane = 0, n = rows_.n; lane < n; lane++) {
        own.at[lane] = from.at[lane] + more;
    }
    common = 0, varies = true;
}

void LaneLevel::saturate()
{
    common = std::min<unsigned>(common, power_max);
    if (varies) {
        spread();
        for (std::size_t lane = 0, n = rows_.n; lane < n; lane++) {
            own.at[lane] = std::min<std::uint16_t>(own.at[lane], power_max);
        }
    }
}

void LaneLevel::keep_only(const LaneSet &ran)
{
    if (varies || common) {
        spread();
        const Samples all = std::exchange(own, {});
        each_lane(ran, [&](std::size_t lane) { own.at[lane] = all.at[lane]; });
    }
}

LaneSums::LaneSums(std::vector<std::uint32_t> fetch, std::vector<std::uint32_t> bus,
                   std::size_t first, std::vector<std::int16_t> noise, std::uint64_t seed, Mix mix)
    : fetch_(std::move(fetch)), bus_(std::move(bus)), first_(first), table_(std::move(noise)),
      seed_(seed), mix_(mix)
{
    if (fetch_.size() != bus_.size() || table_.size() != quantiles || first % 2) {
        throw std::invalid_argument("a reference trace and a whole table of noise are needed");
    }
}

void LaneSums::start(const Rows &rows, std::size_t count, const std::int64_t *traces,
                     const std::uint8_t *labels)
{
    rows_ = &rows;
    calls_ = first_lanes(count);
    in_class_[0] = in_class_[1] = samples_ = 0;
    span_[0] = span_[1] = {0, 0};
    members_[0] = members_[1] = {};
    for (std::size_t lane = 0; lane < count; lane++) {
        traces_[lane] = traces[lane], labels_[lane] = labels[lane] != 0;
        const lb_random random = lb_random_start(seed_, traces_[lane], LB_STREAM_NOISE);
        for (int k = 0; k < 4; k++) {
            noise_.state[k][lane] = random.s[k];
        }
        members_[labels_[lane]].at[lane] = 0xffff;
        auto &[from, end] = span_[labels_[lane]];
        from = end ? from : lane / lane_group * lane_group;
        end = (lane / lane_group + 1) * lane_group;
        in_class_[labels_[lane]]++;
    }
    rows.lanes.draw(rows.all, noise_, first_, nullptr);
    address_differed_.fill(0);
    divergence = {};
}

void LaneSums::use(std::vector<Tile> tiles)
{
    room_ = std::numeric_limits<std::size_t>::max();
    for (const Tile &tile : tiles) {
        if (tile.width <= max_beats || tile.channel > power_channel) {
            throw std::invalid_argument("a tile is too narrow, or of no channel");
        }
        room_ = std::min(room_, tile.width - max_beats);
    }
    tiles_ = std::move(tiles);
    tile_start_ = samples_;
}

void LaneSums::add(const LaneSample &sample, unsigned control)
{
    if (is_complete() || fetch_[samples_] != sample.pc) {
        throw Declined{"paths part"};
    }
    if (any(rows_->differing(sample.bus, bus_[samples_], calls_))) {
        compare_addresses(sample.bus);
    }
    for (const Tile &tile : tiles_) {
        if (tile.channel == control_channel) {
            add_to(tile, nullptr, control);
        } else if (tile.channel == power_channel) {
            if (samples_ % noise_rows == 0) {
                rows_->lanes.draw(rows_->n, noise_, noise_rows, table_.data());
            }
            mix_power(sample, control, noise_.next[samples_ % noise_rows]);
            add_to(tile, &power_, 0);
        } else {
            LaneLevel &level = tile.channel == data_channel ? sample.data : sample.address;
            if (level.varies) {
                level.spread();
            }
            add_to(tile, level.varies ? &level.own : nullptr, level.common);
        }
    }
    samples_++;
}

void LaneSums::mix_power(const LaneSample &sample, unsigned control, const std::int16_t *noise)
{
    const Samples &address = sample.address.own_or_zeros(), &data = sample.data.own_or_zeros();
    const unsigned of_address = sample.address.common, of_data = sample.data.common;
    if (mix_.is_usual()) {
        return rows_->lanes.power(rows_->n, power_, control + of_address + of_data, address, data,
                                  noise);
    }
    for (std::size_t lane = 0, n = rows_->n; lane < n; lane++) {
        power_.at[lane] =
            mix_.code(control, of_address + address.at[lane], of_data + data.at[lane], noise[lane]);
    }
}

// Count the lanes whose data address at this sample is not the reference call's.
void LaneSums::compare_addresses(const Value &bus)
{
    const std::size_t length = fetch_.size();
    if (divergence.witness.empty()) {
        divergence.other_address.resize(2 * length);
        divergence.first_address.resize(2 * length);
        divergence.witness.resize(length, std::numeric_limits<std::int64_t>::max());
    }
    each_lane(rows_->differing(bus, bus_[samples_], calls_), [&](std::size_t lane) {
        divergence.other_address[labels_[lane] * length + samples_]++;
        divergence.first_address[labels_[lane] * length + samples_] += !address_differed_[lane];
        address_differed_[lane] = 1;
        if (labels_[lane]) {
            divergence.witness[samples_] = std::min(divergence.witness[samples_], traces_[lane]);
        }
    });
}

// Write each class's power sums to a tile: of `samples`, or without them of `common` in every lane.
void LaneSums::add_to(const Tile &tile, const Samples *samples, unsigned common)
{
    const std::size_t column = in_tiles();
    for (std::size_t label = 0; label < 2; label++) {
        Powers sums;
        if (samples) {
            // Where the caller has sorted the lanes by class, each class has its own groups.
            const auto [from, end] = span_[label];
            rows_->lanes.sum(end - from, samples->at + from, members_[label].at + from,
                             tile.powers > 2, sums);
        }
        for (std::size_t p = 0; !samples && p < tile.powers; p++) {
            sums.of[p] = (p ? sums.of[p - 1] : in_class_[label]) * common;
        }
        for (std::size_t p = 0; p < 2; p++) {
            tile.low[(2 * label + p) * tile.width + column] = std::int64_t(sums.of[p]);
        }
        for (std::size_t p = 2; p < tile.powers; p++) {
            std::uint64_t *words =
                tile.high + 2 * ((label * (tile.powers - 2) + p - 2) * tile.width + column);
            words[0] = std::uint64_t(sums.of[p]), words[1] = std::uint64_t(sums.of[p] >> 64);
        }
    }
}

} // namespace leakbench
