// Records which bytes of static data calls read and write, to tell state from scratch space.
#pragma once

#include <algorithm>
#include <array>

#include "layout.hpp"
#include "machine_view.hpp"

namespace leakbench
{

class Footprint
{
public:
    // Begin `prepare` or the call. What the layout calls transient is never state.
    void start(const MachineView &machine, const Layout &layout, bool preparing)
    {
        for (const Region &region : layout.regions) {
            if (Area &area = areas_[region.start >> window_bits]; region.is_static_data()) {
                area.start = region.start;
                const Window &window = machine.window_at(region.start);
                area.before.assign(window.bytes, window.bytes + window.size);
                area.flags.resize(window.size);
                for (std::uint8_t &flags : area.flags) {
                    flags &= ~written_now;
                }
            }
        }
        for (const auto &[start, size] : layout.transient) {
            each(start, size, [](std::uint8_t &flags) { flags = written_now | transient; });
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
        const std::uint8_t mark = preparing_ ? prepared : written_now;
        each(address, size, [mark](std::uint8_t &flags) { flags |= mark; });
    }

    // End a call. A byte that it wrote has changed if it differs, or if another input may make it.
    template <class Varies> void finish(const MachineView &machine, Varies varies)
    {
        for (Area &area : areas_) {
            const std::uint8_t *now = machine.window_at(area.start).bytes;
            for (std::uint32_t at = 0; at < area.flags.size(); at++) {
                if ((area.flags[at] & (written_now | transient)) == written_now &&
                    (now[at] != area.before[at] || varies(area.start + at))) {
                    area.flags[at] |= changed;
                }
            }
        }
    }

    // Return whether a call has read, before writing it, a byte that some call has changed.
    bool keeps_state() const { return any(read_first | changed); }
    // Return the same for a byte that `prepare` has written.
    bool reads_prepared() const { return any(read_first | prepared); }

private:
    enum : std::uint8_t {
        read_first = 1,
        changed = 2,
        written_now = 4,
        prepared = 8,
        transient = 16
    };
    struct Area {
        std::uint32_t start = 0;
        std::vector<std::uint8_t> flags, before; // `before` has the bytes as the call found them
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
