#include "taint.hpp"

#include <algorithm>

#include "lb_random.h"

namespace leakbench
{

using Word = std::uint64_t;

constexpr std::size_t most_findings = 1 << 14;

void Tracker::start(const MachineView &machine, const Core &core, const Layout &layout,
                    bool preparing, SymbolicTrace *trace)
{
    std::fill_n(slots_.begin(), first_temporary, Taint{});
    machine_ = &machine;
    word_ones_ = ones(8 * core.word);
    stack_pointer_ = Slot(core.stack_pointer);
    reporting = false;
    preparing_ = preparing;
    for (const Secret &secret : preparing ? before_prepare : before_call) {
        memory.fill(secret.start, secret.size, secret.origins);
    }
    footprint->start(machine, layout, preparing);
    prepared_hash_ = preparing ? 0 : prepared_hash_;
    if ((trace_ = preparing ? nullptr : trace)) {
        trace_->start(machine, core, layout, memory, *footprint, prepared_hash_);
    }
}

void Tracker::finish()
{
    footprint->finish(*machine_, [this](std::uint32_t address) {
        return memory.get<1>(address).bits || (trace_ && trace_->origin_at(address));
    });
}

void Tracker::classify(std::uint32_t start, std::uint32_t size)
{
    memory.fill(start, size, marked_origin);
    if (trace_) {
        trace_->renew(start, size, from_secret);
    }
}

// What `prepare` declassifies is a public input of the call.
void Tracker::declassify(std::uint32_t start, std::uint32_t size)
{
    if (trace_) {
        trace_->declassify(start, size);
    }
    const Window &window = machine_->window_at(start);
    for (std::uint32_t at = start; at - start < size; at++) {
        Taint taint = memory.get<1>(at);
        if (preparing_) {
            prepared_hash_ = lb_mix(prepared_hash_ ^ window.bytes[at - window.start]);
            taint = taint.bits && prepared_origin ? Taint{taint.bits, prepared_origin} : Taint{};
        }
        memory.set<1>(at, preparing_ ? taint : declassified_from(taint));
    }
}

void Tracker::declassify_slot(Slot slot, std::uint64_t value)
{
    if (trace_) {
        trace_->declassify_slot(slot, value);
    }
    slots_[slot] = declassified_from(slots_[slot]);
}

Taint Tracker::declassified_from(Taint taint)
{
    declassified_secrets += taint.bits != 0;
    return taint.bits && declassified_origin ? Taint{taint.bits, declassified_origin} : Taint{};
}

void Tracker::note_mark(Slot slot)
{
    marks_vary |= !preparing_ && slots_[slot].bits;
    if (trace_) {
        trace_->note_mark(slot);
    }
}

void Tracker::note_mark_at(std::uint32_t address)
{
    marks_vary |= !preparing_ && memory.get<4>(address).bits;
    if (trace_) {
        trace_->note_mark_at(address);
    }
}

void Tracker::refill(const RandomRegister &random)
{
    memory.fill(random.address, 4, memory.get<4>(random.state).origins);
    if (trace_) {
        trace_->renew(random.address, 4, trace_->origin_at(random.state));
    }
}

void Tracker::report(std::uint32_t pc, Leak leak, bool conditional, Word origins)
{
    prepare_steering |= preparing_ && (leak == Leak::branch || leak == Leak::address) ? origins : 0;
    if (reporting && leak != Leak::none) {
        // Past the limit, callers are dropped, so that no instruction is.
        auto callers =
            findings.size() < most_findings ? machine_->callers() : std::vector<std::uint32_t>{};
        findings[{pc, int(leak), conditional, std::move(callers)}] |= origins;
    }
}

} // namespace leakbench
