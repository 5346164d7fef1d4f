// Holds the memory of all lanes of the lock-step engine, copy-on-write. A page is read from the
// layout until the lanes may first differ in it. Then it gets a row for each of its words.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "lanes.hpp"
#include "machine.hpp"

namespace leakbench
{

// Thrown when the engine gives up on all its calls, which are then left to Unicorn.
struct Declined {
    const char *reason;
};

class LaneMemory
{
public:
    struct Area {
        const Region *region = nullptr;
        std::uint32_t start = 0, size = 0; // the range that may be accessed
        bool writable = false;
        std::vector<Row *> pages;
    };

    explicit LaneMemory(const Layout &layout)
    {
        for (const Region &region : layout.regions) {
            Area &area = areas_[region.start >> window_bits];
            area = {&region,
                    region.start,
                    std::uint32_t(region.contents.size()),
                    region.use != Use::code,
                    {}};
            area.pages.resize((area.size + page_bytes - 1) / page_bytes);
            stack_ = region.use == Use::stack ? &area : stack_;
        }
    }

    // Start again from the layout. Lane i gets frame i, and the lanes past `count` get the last.
    void reset(std::uint8_t *frames, std::size_t stride, std::size_t count, std::size_t lanes)
    {
        frames_ = frames, stride_ = stride, count_ = count, lanes_ = lanes;
        for (const Used &page : used_) {
            page.area->pages[page.number] = nullptr;
        }
        used_.clear();
    }

    // Zero the stack, make all of it accessible, and return its top.
    std::uint32_t wipe_stack()
    {
        for (const Used &page : used_) {
            if (page.area == stack_) {
                std::memset(stack_->pages[page.number], 0, sizeof(Page));
            }
        }
        stack_->start = stack_->region->start;
        stack_->size = std::uint32_t(stack_->region->contents.size());
        return lowest = stack_->start + stack_->size;
    }

    // Forbid access to the stack below `start`.
    void narrow_stack(std::uint32_t start)
    {
        if (start - stack_->start > stack_->size) {
            throw Declined{"the stack pointer is outside the stack"};
        }
        stack_->size -= start - stack_->start;
        stack_->start = start;
    }

    // Return the area of an access, or null if it is out of bounds.
    Area *find(std::uint32_t address, unsigned size, bool write)
    {
        Area &area = areas_[address >> window_bits];
        if (std::uint64_t(address - area.start) + size > area.size || (write && !area.writable)) {
            return nullptr;
        }
        lowest = &area == stack_ ? std::min(lowest, address) : lowest;
        return &area;
    }

    // Return the row of the word that holds this byte, or null if all lanes still have its initial
    // value.
    Lane *row(Area &area, std::uint32_t address, bool write)
    {
        const std::uint32_t offset = address - area.region->start;
        Row *&page = area.pages[offset / page_bytes];
        if (!page && (write || area.region->use == Use::argument)) {
            page = fill(area, offset / page_bytes);
        }
        return page ? page[offset % page_bytes / 4].at : nullptr;
    }

    // Return the initial value of the word that holds this byte.
    static Lane initial_word(const Area &area, std::uint32_t address)
    {
        return word_of(area.region->contents.data(), area.region->contents.size(),
                       (address - area.region->start) & ~3u);
    }

    // Return whether `pc` is in code, on a page that still has the layout's contents.
    bool is_code(std::uint32_t pc)
    {
        Area *area = find(pc, 2, false);
        const bool runs =
            area && (area->region->use == Use::code || area->region->use == Use::code_and_data);
        return runs && !row(*area, pc, false);
    }

    // Copy each lane's arguments back to its frame.
    void copy_arguments() const
    {
        for (const auto &[area, number] : used_) {
            const Region &region = *area->region;
            const std::size_t first = number * page_bytes;
            for (std::size_t lane = 0; region.use == Use::argument && lane < count_; lane++) {
                Lane words[page_bytes / 4];
                for (std::size_t w = 0; w < page_bytes / 4; w++) {
                    words[w] = area->pages[number][w].at[lane];
                }
                std::memcpy(frames_ + lane * stride_ + region.frame_offset + first, words,
                            std::min(page_bytes, region.contents.size() - first));
            }
        }
    }

    std::uint32_t lowest = 0; // the lowest address of the stack that was accessed

private:
    static constexpr std::size_t page_bytes = 128, most_pages = 2048; // 64 MiB for all lanes
    struct Page {
        Row rows[page_bytes / 4];
    };
    struct Used {
        Area *area;
        std::size_t number;
    };

    static Lane word_of(const std::uint8_t *bytes, std::size_t size, std::size_t offset)
    {
        Lane word = 0;
        if (offset + 4 <= size) {
            std::memcpy(&word, bytes + offset, 4);
        } else if (offset < size) {
            std::memcpy(&word, bytes + offset, size - offset);
        }
        return word;
    }

    // Allocate the rows of a page, and fill them from the layout or from each lane's frame.
    Row *fill(Area &area, std::size_t number)
    {
        if (used_.size() == most_pages) {
            throw Declined{"a call uses over 256 KiB of memory"};
        }
        if (used_.size() == pool_.size()) {
            pool_.push_back(std::make_unique<Page>());
        }
        Row *rows = pool_[used_.size()]->rows;
        used_.push_back({&area, number});
        const Region &region = *area.region;
        for (std::size_t w = 0; w < page_bytes / 4; w++) {
            const std::size_t offset = number * page_bytes + 4 * w, size = region.contents.size();
            if (region.use != Use::argument) {
                std::fill_n(rows[w].at, lanes_, word_of(region.contents.data(), size, offset));
                continue;
            }
            for (std::size_t lane = 0; lane < lanes_; lane++) {
                const std::uint8_t *frame = frames_ + std::min(lane, count_ - 1) * stride_;
                rows[w].at[lane] = word_of(frame + region.frame_offset, size, offset);
            }
        }
        return rows;
    }

    std::array<Area, 1 << (32 - window_bits)> areas_;
    Area *stack_ = nullptr;
    std::vector<std::unique_ptr<Page>> pool_;
    std::vector<Used> used_;
    std::uint8_t *frames_ = nullptr;
    std::size_t stride_ = 0, count_ = 0, lanes_ = 0;
};

} // namespace leakbench
