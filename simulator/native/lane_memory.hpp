// Holds the memory of all lanes of the lock-step engine, copy-on-write. A page is read from the
// layout until the lanes may first differ in it. Then it gets a Value for each of its words.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "lane_values.hpp"

namespace leakbench
{

class LaneMemory
{
public:
    std::uint32_t lowest = 0; // the lowest address of the stack that was accessed

    LaneMemory(const Layout &layout, Rows &rows) : rows_(rows), word_shift_(rows.word == 8 ? 3 : 2)
    {
        for (const Region &region : layout.regions) {
            Area &area = areas_[region.start >> window_bits];
            area.region = &region;
            area.start = region.start;
            area.size = std::uint32_t(region.contents.size());
            area.pages.resize((area.size >> word_shift_) / page_words + 1);
            stack_ = region.use == Use::stack ? &area : stack_;
        }
    }

    // Start again from the layout. Call i gets frame i, and the calls past `count` get the last.
    void reset(std::uint8_t *frames, std::size_t stride, std::size_t count)
    {
        frames_ = frames, stride_ = stride, count_ = count;
        for (const auto &[area, number] : used_) {
            area->pages[number].reset();
        }
        used_.clear();
    }

    // Zero the stack, and make all of it accessible.
    void wipe_stack()
    {
        for (const auto &[area, number] : used_) {
            if (area == stack_) {
                area->pages[number]->fill(Value());
            }
        }
        stack_->start = stack_->region->start;
        stack_->size = std::uint32_t(stack_->region->contents.size());
        lowest = stack_->start + stack_->size;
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

    // Return `size` bytes at the same address of every lane.
    Value load(std::uint64_t address, unsigned size, unsigned alignment)
    {
        Area &area = area_of(address, size, alignment, false);
        const auto offset = std::uint32_t(address - area.region->start);
        const unsigned at = offset & (rows_.word - 1), low = std::min(size, rows_.word - at);
        const Value value = rows_.extract(read(area, offset), 8 * at, 8 * low);
        return low == size
                   ? value
                   : rows_.insert(value, read(area, offset + low), 8 * low, 8 * (size - low));
    }

    // Store at the same address of the lanes in which `mask` is all ones.
    void store(std::uint64_t address, unsigned size, unsigned alignment, const Value &value,
               const Value &mask)
    {
        const Rows::Widened whole(rows_);
        Area &area = area_of(address, size, alignment, true);
        const auto offset = std::uint32_t(address - area.region->start);
        const unsigned at = offset & (rows_.word - 1), low = std::min(size, rows_.word - at);
        Value &word = own_word(area, offset);
        word = rows_.select(mask, rows_.insert(word, value, 8 * at, 8 * low), word);
        if (low < size) {
            Value &next = own_word(area, offset + low);
            const Value rest = rows_.extract(value, 8 * low, 8 * (size - low));
            next = rows_.select(mask, rows_.insert(next, rest, 0, 8 * (size - low)), next);
        }
    }

    // These access one lane.
    std::uint64_t load(std::size_t lane, std::uint64_t address, unsigned size, unsigned alignment)
    {
        Area &area = area_of(address, size, alignment, false);
        const auto offset = std::uint32_t(address - area.region->start);
        if (area.region->use == Use::code) {
            return load_bytes(area.region->contents.data() + offset, size);
        }
        const unsigned at = offset & (rows_.word - 1), low = std::min(size, rows_.word - at);
        std::uint64_t value = rows_.get(own_word(area, offset), lane) >> 8 * at;
        value |= low < size ? rows_.get(own_word(area, offset + low), lane) << 8 * low : 0;
        return value & ~std::uint64_t(0) >> (64 - 8 * size);
    }

    void store(std::size_t lane, std::uint64_t address, unsigned size, unsigned alignment,
               std::uint64_t value)
    {
        const Rows::Widened whole(rows_);
        Area &area = area_of(address, size, alignment, true);
        for (unsigned done = 0; done < size;) { // a word, or parts of two
            const auto offset = std::uint32_t(address - area.region->start) + done;
            const unsigned at = offset & (rows_.word - 1);
            const unsigned bytes = std::min(size - done, rows_.word - at);
            const std::uint64_t field = ~std::uint64_t(0) >> (64 - 8 * bytes) << 8 * at;
            Value &word = own_word(area, offset);
            rows_.set(word, lane,
                      (rows_.get(word, lane) & ~field) | (value >> 8 * done << 8 * at & field));
            done += bytes;
        }
    }

    // Return the aligned word at each of some lanes' addresses, or zero if there is no memory.
    Value peek(const Value &address, const LaneSet &lanes)
    {
        auto word_at = [&](std::uint64_t at) {
            Area &area = areas_[std::uint32_t(at) >> window_bits];
            return at - area.start < area.size ? read(area, std::uint32_t(at - area.region->start))
                                               : Value();
        };
        if (const auto at = rows_.common(address, lanes)) {
            return word_at(*at);
        }
        Value words = rows_.fresh();
        each_lane(lanes, [&](std::size_t lane) {
            rows_.set(words, lane, rows_.get(word_at(rows_.get(address, lane)), lane));
        });
        return words;
    }

    // Copy each lane's arguments back to its frame.
    void copy_arguments() const
    {
        for (const auto &[area, number] : used_) {
            const Region &region = *area->region;
            const std::size_t first = number * page_words << word_shift_;
            const std::size_t size =
                std::min(page_words << word_shift_, region.contents.size() - first);
            for (std::size_t lane = 0; region.use == Use::argument && lane < rows_.all; lane++) {
                const std::size_t call = rows_.call_in[lane];
                if (call >= count_) {
                    continue;
                }
                std::uint8_t bytes[page_words * 8];
                for (std::size_t w = 0; w << word_shift_ < size; w++) {
                    store_bytes(bytes + (w << word_shift_), rows_.word,
                                rows_.get((*area->pages[number])[w], lane));
                }
                std::memcpy(frames_ + call * stride_ + region.frame_offset + first, bytes, size);
            }
        }
    }

private:
    static constexpr std::size_t page_words = 32;
    using Page = std::array<Value, page_words>;
    struct Area {
        const Region *region = nullptr;
        std::uint32_t start = 0, size = 0; // the range that may be accessed
        std::vector<std::unique_ptr<Page>> pages;
    };

    Area &area_of(std::uint64_t address, unsigned size, unsigned alignment, bool write)
    {
        Area &area = areas_[std::uint32_t(address) >> window_bits];
        const std::uint64_t offset = address - area.start;
        if (offset >= area.size || offset + size > area.size || address & (alignment - 1) ||
            (write && area.region->use == Use::code)) {
            throw Declined{"an access is out of bounds, or not aligned"};
        }
        lowest = &area == stack_ ? std::min(lowest, std::uint32_t(address)) : lowest;
        return area;
    }

    // Return the word at `offset` of `size` bytes, with zeros past their end.
    std::uint64_t word_of(const std::uint8_t *bytes, std::size_t size, std::size_t offset) const
    {
        if (offset + rows_.word <= size) {
            return load_bytes(bytes + offset, rows_.word);
        }
        std::uint64_t word = 0;
        if (offset < size) {
            std::memcpy(&word, bytes + offset, size - offset);
        }
        return word;
    }

    // Return the word that holds a byte of a region.
    Value read(Area &area, std::uint32_t offset)
    {
        const std::vector<std::uint8_t> &bytes = area.region->contents;
        return area.region->use == Use::code
                   ? Value(word_of(bytes.data(), bytes.size(), offset & ~(rows_.word - 1)))
                   : own_word(area, offset);
    }

    // The same, in a page of the lanes' own.
    Value &own_word(Area &area, std::uint32_t offset)
    {
        const std::size_t index = offset >> word_shift_;
        if (!area.pages[index / page_words]) {
            fill(area, index / page_words);
        }
        return (*area.pages[index / page_words])[index % page_words];
    }

    // Make a page, and fill it from the layout or from each lane's frame.
    __attribute__((noinline)) void fill(Area &area, std::size_t number)
    {
        Page &page = *(area.pages[number] = std::make_unique<Page>());
        used_.push_back({&area, number});
        const Region &region = *area.region;
        const std::size_t size = region.contents.size();
        std::size_t offset = number * page_words << word_shift_;
        for (std::size_t w = 0; w < page_words && offset < size; w++, offset += rows_.word) {
            if (region.use != Use::argument) {
                page[w] = Value(word_of(region.contents.data(), size, offset));
                continue;
            }
            const std::uint8_t *frame = frames_ + region.frame_offset;
            const std::uint64_t first = word_of(frame, size, offset);
            const Value row = rows_.fresh();
            std::uint64_t differences = 0;
            for (std::size_t lane = 0; lane < rows_.all; lane++) {
                const std::size_t call = std::min<std::size_t>(rows_.call_in[lane], count_ - 1);
                const std::uint64_t own = word_of(frame + call * stride_, size, offset);
                store_bytes(static_cast<char *>(row.words()) + lane * rows_.word, rows_.word, own);
                differences |= own ^ first;
            }
            page[w] = differences ? row : Value(first);
        }
    }

    Rows &rows_;
    const unsigned word_shift_;
    std::array<Area, window_count> areas_;
    Area *stack_ = nullptr;
    std::vector<std::pair<Area *, std::size_t>> used_; // the pages, by their number
    std::uint8_t *frames_ = nullptr;
    std::size_t stride_ = 0, count_ = 0;
};

} // namespace leakbench
