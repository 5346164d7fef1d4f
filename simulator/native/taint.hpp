// Tracks secrets bit by bit through registers, flags and memory. docs/method.md describes how.
//
// It knows no instruction set: it follows the steps of lifted instructions, whose values a machine
// has computed. evaluate.cpp has the rule of each operation.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "instruction.hpp"
#include "shadow.hpp"
#include "symbolic.hpp"

namespace leakbench
{

// A range of memory to mark as coming from `origins`.
struct Secret {
    std::uint32_t start, size;
    std::uint64_t origins;
};

// Propagates taint through the instructions that a machine runs, and collects the leaks.
class Tracker
{
public:
    // The ranges to mark, in order, before `prepare` and before the call. One with no origins is
    // made public.
    std::vector<Secret> before_prepare, before_call;
    std::uint64_t marked_origin = 0; // the origin of what the code itself marks as secret
    // The origins that bits get if the call, or `prepare`, declassifies them. With none, they count
    // as constants from then on.
    std::uint64_t declassified_origin = 0, prepared_origin = 0;

    // Gathered over all calls, while `reporting`.
    std::map<Site, std::uint64_t> findings;              // with the origins of each
    std::map<std::uint32_t, std::uint32_t> declassified; // each call, with its reason's address
    std::uint64_t origins_read = 0;
    std::uint64_t hooks_applied = 0;        // a bit for each [[declassify]] table
    std::uint64_t declassified_secrets = 0; // how often secret bits were declassified
    bool marks_vary = false;                // a secret decides which bytes are marked
    std::uint64_t prepare_steering = 0; // the origins that decide a branch or address in `prepare`
    bool reporting = false;

    Shadow memory;
    std::shared_ptr<Footprint> footprint = std::make_shared<Footprint>(); // trackers may share one

    // Begin `prepare` or the call. A `trace` is given all that the tracker is, until the next
    // start.
    void start(const MachineView &machine, const Core &core, const Layout &layout, bool preparing,
               SymbolicTrace *trace);

    // End a call that has returned.
    void finish();

    void classify(std::uint32_t start, std::uint32_t size);
    void declassify(std::uint32_t start, std::uint32_t size);
    void declassify_slot(Slot slot, std::uint64_t value);
    // Note a register, or a word of memory, that says which bytes to classify or declassify.
    void note_mark(Slot slot);
    void note_mark_at(std::uint32_t address);
    // Note that a random register has a new value.
    void refill(const RandomRegister &random);

    // Return whether an instruction must be followed even though its condition fails.
    bool follows_skipped(const Instruction &instruction) const
    {
        return trace_ || is_secret_condition(instruction);
    }

    // Follow an instruction that runs, or that follows_skipped(). `values` has the slots after
    // its steps, and before its writes.
    void follow(std::uint32_t pc, const Instruction &instruction, const std::uint64_t *values,
                bool runs);

private:
    bool is_secret_condition(const Instruction &instruction) const
    {
        return instruction.condition != always && slots_[instruction.tested()].origins;
    }
    static std::uint64_t ones(unsigned bits) { return ~std::uint64_t(0) >> (64 - bits); }
    void report(std::uint32_t pc, Leak leak, bool conditional, std::uint64_t origins);
    Taint declassified_from(Taint taint);
    Taint load(std::uint32_t address, unsigned bits);
    void store(std::uint32_t address, unsigned bits, Taint taint);

    std::array<Taint, max_slots> slots_ = {};
    const MachineView *machine_ = nullptr;
    SymbolicTrace *trace_ = nullptr;
    bool preparing_ = false;
    std::uint64_t prepared_hash_ = 0; // of the bytes that `prepare` has declassified
    std::uint64_t word_ones_ = 0;
    Slot stack_pointer_ = 0;
};

// The rest is here so that the loops of a machine can inline it.

inline Taint Tracker::load(std::uint32_t address, unsigned bits)
{
    return bits == 32   ? memory.get<4>(address)
           : bits == 16 ? memory.get<2>(address)
           : bits == 8  ? memory.get<1>(address)
                        : memory.get<8>(address);
}

inline void Tracker::store(std::uint32_t address, unsigned bits, Taint taint)
{
    bits == 32   ? memory.set<4>(address, taint)
    : bits == 16 ? memory.set<2>(address, taint)
    : bits == 8  ? memory.set<1>(address, taint)
                 : memory.set<8>(address, taint);
}

inline void Tracker::follow(std::uint32_t pc, const Instruction &instruction,
                            const std::uint64_t *values, bool runs)
{
    if (trace_) {
        trace_->follow(pc, instruction, values, runs);
        if (!runs && !is_secret_condition(instruction)) {
            return;
        }
    }
    std::uint64_t condition = 0, read = 0;
    if (is_secret_condition(instruction)) {
        // Even if it is skipped, it runs with another secret, so its other leaks count too.
        condition = slots_[instruction.tested()].origins;
        report(pc, instruction.if_conditional, true, condition);
    }
    for (const Step &step : instruction.steps) {
        const Taint a = slots_[step.a], b = slots_[step.b], c = slots_[step.c];
        const std::uint64_t origins = a.origins | b.origins | c.origins;
        read |= origins;
        if (step.op < Op::load) {
            const std::uint64_t bits =
                origins ? step.propagate(values[step.a], values[step.b] | step.constant,
                                         values[step.c], a.bits, b.bits, c.bits)
                        : 0;
            slots_[step.to] = {bits, bits ? origins : 0};
            continue;
        }
        if (a.origins) {
            report(pc, step.op == Op::observe ? Leak(step.constant) : Leak::address, false,
                   a.origins);
        }
        // A value that is loaded from a secret address, or stored to one, is secret too.
        const auto address = std::uint32_t(values[step.a]);
        if (step.op == Op::load) {
            const Taint loaded = load(address, step.bits);
            footprint->read(address, step.bits / 8);
            read |= loaded.origins;
            slots_[step.to] = {a.origins ? ones(step.bits) : loaded.bits, loaded.origins | origins};
        } else if (step.op == Op::store && runs) {
            footprint->write(address, step.bits / 8);
            store(address, step.bits,
                  {a.origins | condition ? ones(step.bits) : b.bits, origins | condition});
        }
    }
    if (instruction.jumps) {
        if (const std::uint64_t origins =
                slots_[instruction.target.slot].origins | slots_[instruction.taken.slot].origins) {
            read |= origins;
            report(pc, Leak::branch, false, origins);
        }
        // What a secret branch assigns is not followed, since the branch is a finding.
        if (!runs) {
            return;
        }
        condition = 0;
    }
    for (const Write &write : instruction.writes) {
        const Taint from = slots_[write.from.slot];
        Taint &to = slots_[write.to];
        read |= from.origins;
        if (condition && write.to == stack_pointer_) {
            // This is half of a conditional return. A secret stack pointer would make a finding of
            // every later access.
            report(pc, Leak::branch, true, condition);
            to = runs ? from : to;
            continue;
        }
        to = condition ? Taint{word_ones_, to.origins | from.origins | condition} : from;
    }
    origins_read |= reporting ? read : 0;
}

} // namespace leakbench
