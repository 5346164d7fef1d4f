// Connects the lock-step engine to a datapath, as machine_wires.cpp does a Machine.
#include <stdexcept>

#include "lockstep.hpp"

namespace leakbench
{

bool LockStep::observe(Calls calls, Probes &probes, bool label, std::uint32_t first)
{
    if (!datapath_) {
        throw std::invalid_argument("probes need a wiring");
    }
    start(calls, Mode::observing);
    probes_ = &probes;
    probes.start(rows_, calls.count, label, first);
    resume();
    probes.stop();
    return refusal.empty();
}

// Give the datapath the state before the current instruction.
void LockStep::begin_signals()
{
    Group &group = *group_;
    try {
        datapath_->before(
            group.at.pc, [&](Slot slot) { return group.slots[slot]; },
            [&](const Value &address) { return memory_.peek(address, group.lanes); });
    } catch (const std::exception &) { // a Machine will fail in the same way, and say why
        throw Declined{"an instruction has no wiring"};
    }
}

// Give it the state after that instruction, and pass its readings to any probes.
void LockStep::observe_signals(const Instruction &instruction)
{
    Group &group = *group_;
    datapath_->after([&](Slot slot) { return group.slots[slot]; });
    if (mode_ == Mode::observing) {
        probes_->arrive(group.at.pc, group.lanes, *group.wires);
        for (std::size_t b = 0; b < instruction.beats.size(); b++) {
            datapath_->drive(b, group.lanes, *group.wires, *probes_);
        }
    }
}

} // namespace leakbench
