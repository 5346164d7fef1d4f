// Exact comparison of executions with one reference execution.
//
// An execution is two addresses per sample: the instruction fetched, and the data accessed (0 for
// none). Samples are paired by instruction and visit: the k-th time that an instruction runs is
// compared with the k-th time that the reference ran it, wherever in the trace that falls.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "sums.hpp"

namespace leakbench
{

// Per class and reference sample, the traces that
enum PathCount {
    missed,  // never made this visit;
    parted,  // followed the reference up to here, and went on elsewhere;
    turned,  // made this visit, and went on elsewhere;
    moved,   // made this visit, and accessed another address;
    shifted, // had the reference's data addresses up to here, sample for sample, and not here.
    path_counts
};

class PathComparer
{
public:
    PathComparer(std::vector<std::uint32_t> fetch, std::vector<std::uint32_t> bus)
        : fetch_(std::move(fetch)), bus_(std::move(bus))
    {
        for (std::size_t s = 0; s < fetch_.size(); s++) {
            visits_[fetch_[s]].push_back(std::uint32_t(s));
        }
    }

    std::size_t width() const { return fetch_.size(); }

    // `counts` is [path_counts][2][width]. `witness` [width] keeps the lowest number of a class-1
    // trace that turned or moved at each sample; `numbers` gives the traces' numbers.
    void add(const Traces<std::uint32_t> &fetches, const std::uint32_t *buses,
             const std::int64_t *numbers, std::int32_t *counts, std::int64_t *witness) const
    {
        for (std::size_t i = 0; i < fetches.count; i++) {
            const std::uint32_t *fetch = fetches.row(i), *bus = buses + fetches.starts[i];
            const std::size_t length = fetches.length(i);
            const std::uint8_t label = fetches.labels[i];
            auto note = [&](PathCount what, std::size_t s) {
                counts[(what * 2 + label) * width() + s]++;
                if (label && (what == turned || what == moved)) {
                    witness[s] = std::min(witness[s], numbers[i]);
                }
            };
            const bool same_path = std::equal(fetch, fetch + length, fetch_.begin(), fetch_.end());
            if (!std::equal(bus, bus + length, bus_.begin(), bus_.end())) {
                note(shifted, std::min(common(bus, length, bus_), width() - 1));
            } else if (same_path) {
                continue;
            }
            if (same_path) {
                for (std::size_t s = 0; s < length; s++) {
                    if (bus[s] != bus_[s]) {
                        note(moved, s);
                    }
                }
            } else {
                note(parted, std::max<std::size_t>(common(fetch, length, fetch_), 1) - 1);
                pair_visits(fetch, bus, length, note);
            }
        }
    }

private:
    using Addresses = std::vector<std::uint32_t>;

    static std::size_t common(const std::uint32_t *a, std::size_t length, const Addresses &b)
    {
        return std::mismatch(a, a + length, b.begin(), b.end()).first - a;
    }

    template <class Note>
    void pair_visits(const std::uint32_t *fetch, const std::uint32_t *bus, std::size_t length,
                     Note note) const
    {
        // An instruction's visits so far, kept under the sample of its first in the reference.
        std::vector<std::uint32_t> made(width());
        for (std::size_t s = 0; s < length; s++) {
            const auto found = visits_.find(fetch[s]);
            if (found == visits_.end() || made[found->second[0]] == found->second.size()) {
                continue;
            }
            const std::size_t twin = found->second[made[found->second[0]]++];
            if (bus[s] != bus_[twin]) {
                note(moved, twin);
            }
            const std::uint32_t next = s + 1 < length ? fetch[s + 1] : 0;
            if (next != (twin + 1 < width() ? fetch_[twin + 1] : 0)) {
                note(turned, twin);
            }
        }
        for (const auto &[address, samples] : visits_) {
            for (std::size_t k = made[samples[0]]; k < samples.size(); k++) {
                note(missed, samples[k]);
            }
        }
    }

    Addresses fetch_, bus_;
    std::unordered_map<std::uint32_t, Addresses> visits_;
};

} // namespace leakbench
