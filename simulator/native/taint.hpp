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

namespace leakbench
{

// Identifies a finding: the instruction's address, its Leak, whether it leaks through its
// condition, and the calls that led there.
using Site = std::tuple<std::uint32_t, int, bool, std::vector<std::uint32_t>>;

// A range of memory to mark as coming from `origins`.
struct Secret {
    std::uint32_t start, size;
    std::uint64_t origins;
};

// The part of a machine that a tracker asks for the calls that led to a finding.
class CallStack
{
public:
    virtual std::vector<std::uint32_t> callers() const = 0;

protected:
    ~CallStack() = default;
};

// Propagates taint through the instructions that a machine runs, and collects the leaks.
class Tracker
{
public:
    // The ranges to mark, in order, before `prepare` and before the call. One with no origins is
    // made public.
    std::vector<Secret> before_prepare, before_call;
    std::uint64_t marked_origin = 0; // the origin of what the code itself marks as secret

    // Gathered over all calls, while `reporting`.
    std::map<Site, std::uint64_t> findings;              // with the origins of each
    std::map<std::uint32_t, std::uint32_t> declassified; // each call, with its reason's address
    std::uint64_t origins_read = 0;
    std::uint64_t hooks_applied = 0; // a bit for each [[declassify]] table
    bool reporting = false;

    Shadow memory;

    // Begin a function of the harness.
    void start(const std::vector<Secret> &secrets, const CallStack &calls, const Core &core);

    void make_public(Slot slot) { slots_[slot] = {}; }

    // Return whether an instruction's condition is secret.
    bool is_secret_condition(const Instruction &instruction) const
    {
        return instruction.condition != always && slots_[instruction.tested()].origins;
    }

    // Follow an instruction that runs, or whose condition is secret. `values` has the slots after
    // its steps, and before its writes.
    void follow(std::uint32_t pc, const Instruction &instruction, const std::uint64_t *values,
                bool runs);

private:
    static std::uint64_t ones(unsigned bits) { return ~std::uint64_t(0) >> (64 - bits); }
    void report(std::uint32_t pc, Leak leak, bool conditional, std::uint64_t origins);
    Taint load(std::uint32_t address, unsigned bits);
    void store(std::uint32_t address, unsigned bits, Taint taint);

    std::array<Taint, max_slots> slots_ = {};
    const CallStack *calls_ = nullptr;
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
            read |= loaded.origins;
            slots_[step.to] = {a.origins ? ones(step.bits) : loaded.bits, loaded.origins | origins};
        } else if (step.op == Op::store && runs) {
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
