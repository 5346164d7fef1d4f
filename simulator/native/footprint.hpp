// Records which bytes of static data calls read and write, to tell state from scratch space.
#pragma once

#include <algorithm>
#include <array>

#include "layout.hpp"

namespace leakbench
{

class Footprint
{
public:
    // Begin `prepare` or the call. What the layout calls transient is never state.
    void start(const Layout &layout, bool preparing)
    {
        for (const Region &region : layout.regions) {
            if (Area &area = areas_[region.start >> window_bits]; region.is_static_data()) {
                area.start = region.start;
                area.flags.resize(region.contents.size());
                for (std::uint8_t &flags : area.flags) {
                    flags &= ~written_now;
                }
            }
        }
        for (const auto &[start, size] : layout.transient) {
            each(start, size, [](std::uint8_t &flags) { flags = written_now; });
        }
        preparing_ = preparing;
    }

    void read(std::uint32_t address, unsigned size)
    {
        each(address, preparing_ ? 0 : size,
             [](std::uint8_t &flags) { flags |= flags & written_now ? 0 : read_first; });
    }

    void write(std::uint32_t address, unsigned size)
    {
        const std::uint8_t mark = preparing_ ? prepared : written | written_now;
        each(address, size, [mark](std::uint8_t &flags) { flags |= mark; });
    }

    // Return whether a call has read, before writing it, a byte that some call has written.
    bool keeps_state() const { return any(read_first | written); }
    // Return the same for a byte that `prepare` has written.
    bool reads_prepared() const { return any(read_first | prepared); }

private:
    enum : std::uint8_t { read_first = 1, written = 2, written_now = 4, prepared = 8 };
    struct Area {
        std::uint32_t start = 0;
        std::vector<std::uint8_t> flags;
    };

    template <class Do> void each(std::uint32_t address, std::size_t size, Do change)
    {
        Area &area = areas_[address >> window_bits];
        const std::size_t first = address - area.start;
        for (std::size_t at = first; at < area.flags.size() && at < first + size; at++) {
            change(area.flags[at]);
        }
    }

    bool any(std::uint8_t both) const
    {
        return std::any_of(areas_.begin(), areas_.end(), [both](const Area &area) {
            return std::any_of(area.flags.begin(), area.flags.end(),
                               [both](std::uint8_t flags) { return (flags & both) == both; });
        });
    }

    std::array<Area, window_count> areas_;
    bool preparing_ = false;
};

} // namespace leakbench
