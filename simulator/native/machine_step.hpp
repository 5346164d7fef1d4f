// Defines what a Machine does for each instruction, whether the interpreter or Unicorn runs it.
// These are in a header so that the loops of both can inline them.
#pragma once

#include <cstring>
#include <utility>

#include "machine.hpp"

namespace leakbench
{

constexpr std::size_t max_call_depth = 1 << 16;

inline std::uint64_t Machine::word_of(std::size_t place) const
{
    return interpreting_ ? slots_[place] : read_slot(Slot(place));
}

inline std::uint64_t Machine::value_of(const Source &source) const
{
    return slots_[source.slot] | source.constant;
}

// Return the instruction at `pc`, or null on a fault.
inline const Instruction *Machine::decoded(std::uint32_t pc)
{
    const Instruction *known = code_.find(pc);
    return known && !known->beats.empty() ? known : decode(pc);
}

// Come to the instruction at `pc`, and make it the current one. Return false if the call has ended.
inline bool Machine::arrive(std::uint32_t pc)
{
    if (pc == calls_.back().back) {
        calls_.pop_back();
    }
    if (hooking_) {
        apply_hooks(pc);
    }
    if (pc == boundary_) {
        cross_phase_boundary(pc);
        if (halted_) {
            return false;
        }
    }
    if (pc == trace_boundary_) {
        cross_trace_boundary(pc);
    }
    if (!(current_ = decoded(pc))) {
        return false;
    }
    pc_ = pc;
    next_ = pc + current_->size;
    it_ = current_->it;
    accessed_ = 0;
    return ++executed_ <= stop_at_ || may_go_on(pc);
}

// Note what can only be known of the current instruction before it runs.
inline void Machine::begin()
{
    if (tracing_ && wire_state_) {
        begin_signals(pc_);
    }
    if (options_.digest && tracing_) {
        for (const Beat &beat : current_->beats) {
            for (std::size_t port = 0; port < beat.reads; port++) {
                tally_.digest = lb_mix(tally_.digest ^ registers_[beat.read[port]]);
            }
        }
    }
    if (timing_) {
        const Operands &how = current_->timing.operands;
        const bool fixed = how.rule == Rule::fixed;
        auto value = [&](std::size_t i) {
            return how.registers[i] < max_registers ? word_of(how.registers[i]) : 0;
        };
        began_ = clock_.now();
        clock_.run(current_->timing, fixed ? 0 : added_cycles(how, value(0), value(1)));
    }
    if (counting_) {
        tally_.instructions++;
        tally_.new_instructions += !std::exchange(current_->reached, true);
    }
    if (const Tracker *tracker = options_.tracker) {
        if (pc_ == layout_.declassify || pc_ == layout_.classify) {
            mark_bytes();
        }
        current_->followed |= tracker->reporting;
    }
}

// A core fetches an instruction whose condition fails, and spends time on it. Give it its samples,
// with nothing on the data wires unless a wiring says otherwise.
inline void Machine::skip(std::uint32_t pc, const Instruction &instruction)
{
    began_ = clock_.now();
    if (tracing_ && wire_state_) {
        begin_signals(pc);
        observe_signals(pc, instruction);
    }
    for (std::size_t b = 0; tracing_ && b < instruction.beats.size(); b++) {
        sample(pc, 0, 0, wire_state_ ? weigh(b, 0) : 0);
    }
    if (timing_) {
        clock_.skip(instruction.timing);
    }
    tally_.instructions += counting_;
}

// Finish the current instruction, now that its results and the next address are known.
inline void Machine::leave(std::uint32_t next)
{
    if (condition_passed_) {
        if (tracing_) {
            retire();
        }
        if (current_->calls && calls_.size() < max_call_depth) {
            calls_.push_back({pc_, next_});
        }
    }
    if (timing_) {
        clock_.leave(current_->timing, next != next_);
    }
}

// Append a sample to the recording if it is in the segment, or pass it to the probe if there is
// one.
inline void Machine::sample(std::uint32_t pc, std::uint32_t bus, unsigned address, unsigned data)
{
    const std::size_t number = samples_++;
    if (!options_.into) {
        return probing_ ? probe_sample(pc, address, data) : void();
    }
    const unsigned control = fetch_level(wires_.fetch, pc);
    if (number >= options_.segment.first && number < options_.segment.end) {
        Recording &out = *options_.into;
        const std::size_t s = out.used() + number - options_.segment.first;
        out.reserve(s + 1);
        out.fetch[s] = pc;
        out.bus[s] = bus;
        out.control[s] = std::uint16_t(control);
        out.address[s] = std::uint16_t(address);
        out.data[s] = std::uint16_t(data);
    }
}

// Emit the samples of the instruction that has just run.
inline void Machine::retire()
{
    const std::size_t beats = current_->beats.size();
    if (wire_state_) {
        observe_signals(pc_, *current_);
    }
    for (std::size_t b = 0; b < beats; b++) {
        Level data, address;
        std::uint32_t bus = 0;
        visit_beat(
            current_->beats[b], b, beats, accessed_,
            [&](std::size_t port, std::size_t reg) {
                drive(wires_.ports[port], registers_[reg], data);
            },
            [&](std::size_t reg) { drive(registers_[reg], word_of(reg), data); },
            [&](std::size_t number) {
                bus = accesses_[number].address;
                toggle(wires_.address, std::uint64_t(bus), address);
                drive(wires_.bus, accesses_[number].value, data);
            });
        sample(pc_, bus, address.sum, wire_state_ ? weigh(b, data.sum) : data.sum);
    }
}

// Return the bytes of an access, or null if it is out of bounds.
inline std::uint8_t *Machine::bytes_at(std::uint64_t address, unsigned size, bool write)
{
    const Window &window = windows_[std::uint32_t(address) >> window_bits];
    const bool allowed = window.holds(address, size) && (window.writable || !write);
    return allowed ? window.bytes + (address - window.start) : nullptr;
}

inline void Machine::note_stack(std::uint32_t address)
{
    if (&windows_[address >> window_bits] == stack_) {
        lowest_ = std::min(lowest_, address);
    }
}

// Note which random registers an access has touched. They are refilled after the instruction.
inline void Machine::note_register(std::uint64_t address, unsigned size)
{
    for (std::size_t i = 0; has_registers_ && i < layout_.random_registers.size(); i++) {
        accessed_registers_ |= unsigned(layout_.random_registers[i].overlaps(address, size)) << i;
    }
}

// Note an access of at most a word, for the leakage model and the depth of the stack.
inline void Machine::note_access(std::uint32_t address, std::uint64_t value, bool write)
{
    note_stack(address);
    if (accessed_ < accesses_.size()) {
        accesses_[accessed_++] = {address, value};
    }
    if (options_.digest && !write && tracing_) {
        tally_.digest = lb_mix(tally_.digest ^ value);
    }
}

} // namespace leakbench
