// Keeps the memory of a symbolic trace: a byte of a term for each byte that an input may change.
#include "lb_random.h"
#include "symbolic.hpp"

namespace leakbench
{

// A load whose address varies within a block of this size chooses among values, and not paths.
constexpr std::uint64_t table_block = 1024;
constexpr std::size_t most_entries = 8 << 20; // that the loads of one call may choose among

// Return the cell of a byte. One that is read before it is written may become a variable.
SymbolicTrace::Cell &SymbolicTrace::cell(std::uint32_t address, bool is_read)
{
    Cell &found = pages_[address / 256][address % 256];
    if (!found.known && is_read && has_variables) {
        auto has = [address](const Ranges &ranges) {
            return std::any_of(ranges.begin(), ranges.end(), [address](auto range) {
                return address - range.first < range.second;
            });
        };
        const bool is_secret = secrets_->get<1>(address).bits || has(secret_inputs);
        const std::uint8_t origin = is_secret ? from_secret : has(free_inputs) ? from_public : 0;
        if (origin) {
            found = {add({address, 0, 0, 0, input_leaf, 0, origin, 0}), 0, 0xff, origin};
        }
    }
    found.known = true;
    return found;
}

// Return `size` bytes of memory, which now hold `value`.
SymbolicTrace::Symbol SymbolicTrace::load(std::uint32_t address, unsigned size, std::uint64_t value)
{
    auto with = [this](Op op, std::uint32_t a, std::uint32_t b) {
        return add({0, a, b, 0, std::uint8_t(op), std::uint8_t(8 * word_), 0, 0});
    };
    Symbol made = {value};
    std::uint64_t constant_bytes = value;
    for (unsigned k = 0, count; k < size; k += count) {
        const Cell first = cell(address + k);
        std::uint64_t mask = 0;
        // Bytes that follow one another in one term are taken together.
        for (count = 0; k + count < size; count++) {
            const Cell &next = cell(address + k + count);
            if (count && (next.term != first.term || next.byte != first.byte + count)) {
                break;
            }
            mask = mask << 8 | 0xff;
            made.unknown |= std::uint64_t(next.unknown) << 8 * (k + count);
            made.origins |= next.origins;
        }
        if (std::uint32_t part = first.term) {
            part = first.byte ? with(Op::shift_right, part, constant(8 * first.byte)) : part;
            const bool is_whole = mask == ones_ || terms[part].op >= input_leaf;
            part = is_whole ? part : with(Op::bit_and, part, constant(mask));
            part = k ? with(Op::shift_left, part, constant(8 * k)) : part;
            made.term = made.term ? with(Op::bit_or, made.term, part) : part;
            constant_bytes &= ~(mask << 8 * k);
        }
    }
    if (made.term && constant_bytes) {
        made.term = with(Op::bit_or, made.term, constant(constant_bytes));
    }
    return made;
}

// Return the value that an address chooses among those from `first` that differ in the bits `free`.
// There is none if all of them are out of bounds, and `overruns` is set if any is.
std::optional<SymbolicTrace::Symbol> SymbolicTrace::look_up(const Symbol &address,
                                                            std::uint64_t first, std::uint64_t free,
                                                            unsigned size, bool &overruns)
{
    if (!free) {
        const auto at = std::uint32_t(first);
        const Window &window = machine_->window_at(at);
        if (!window.holds(first, size)) {
            overruns = true;
            return std::nullopt;
        }
        cut_short |= ++entries_ > most_entries;
        footprint_->read(at, size);
        return load(at, size, load_bytes(window.bytes + (at - window.start), size));
    }
    const std::uint64_t bit = std::uint64_t(1) << (63 - __builtin_clzll(free));
    const auto low = look_up(address, first, free ^ bit, size, overruns);
    const auto high = look_up(address, first | bit, free ^ bit, size, overruns);
    if (!low || !high) {
        return low ? low : high;
    }
    if (!low->unknown && !high->unknown && low->value == high->value) {
        return low;
    }
    return apply(Op::select, *low, *high, apply(Op::equal, apply(Op::bit_and, address, bit), 0));
}

// Observe the address of a load, and return what it loads.
SymbolicTrace::Symbol SymbolicTrace::load_at(const Symbol &address, unsigned size,
                                             unsigned alignment, std::uint64_t value)
{
    const auto at = std::uint32_t(address.value);
    const Window &window = machine_->window_at(at);
    const auto &registers = layout_->random_registers;
    const std::uint64_t free = address.unknown & (table_block - std::max(size, alignment));
    const bool chooses =
        free && window.holds(address.value, size) &&
        std::none_of(registers.begin(), registers.end(), [&](const RandomRegister &each) {
            return window.holds(each.address, 4); // a read of one changes it
        });
    observe(chooses ? reveals : reveals | steers, address, Leak::address);
    if (!chooses) {
        return load(at, size, value);
    }
    observe(steers, apply(Op::bit_and, address, ones_ & ~free));
    bool overruns = false;
    const Symbol chosen = *look_up(address, address.value & ~free, free, size, overruns);
    if (overruns) {
        const Symbol offset = apply(Op::subtract, address, window.start);
        observe(steers, apply(Op::less, offset, window.size - size + 1));
    }
    return chosen;
}

void SymbolicTrace::store(std::uint32_t address, unsigned size, const Symbol &symbol)
{
    for (std::uint8_t k = 0; k < size; k++) {
        const auto unknown = std::uint8_t(symbol.unknown >> 8 * k);
        cell(address + k, false) =
            unknown ? Cell{symbol.term, k, unknown, symbol.origins, true} : Cell{0, 0, 0, 0, true};
    }
}

void SymbolicTrace::renew(std::uint32_t start, std::uint32_t size, std::uint8_t origin)
{
    for (std::uint32_t k = 0; k < size && has_variables && !cut_short; k++) {
        store(start + k, 1,
              origin ? Symbol{0, 0xff, fresh(fresh_leaf, origin, 0, 0), origin} : Symbol{});
    }
}

void SymbolicTrace::declassify(std::uint32_t start, std::uint32_t size)
{
    const Window &window = machine_->window_at(start);
    for (std::uint32_t at = start; at - start < size; at++) {
        const std::uint8_t value = window.bytes[at - window.start];
        public_hash_ = lb_mix(public_hash_ ^ value);
        if (has_variables && !cut_short && cell(at).origins & from_secret) {
            observe(declassifies, load(at, 1, value));
            cell(at).origins = from_declassified;
        }
    }
}

} // namespace leakbench
