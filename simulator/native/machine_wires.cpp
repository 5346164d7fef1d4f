// Connects a Machine to a datapath, as one lane of uniform values.
#include "machine_step.hpp"

namespace leakbench
{

constexpr LaneSet only_lane = {{1}};

std::optional<Fault> Machine::observe(std::uint8_t *frame, std::size_t size, Probes &probes,
                                      bool label, std::uint32_t number, bool in_unicorn)
{
    if (!datapath_) {
        throw std::invalid_argument("probes need a wiring");
    }
    // A call that the interpreter gives up is made again in Unicorn, and would be counted twice.
    // So a trial call comes first, after which the machine knows which engine it takes.
    std::vector<std::uint8_t> trial(frame, frame + size);
    CallOptions options;
    options.in_unicorn = in_unicorn;
    if (auto fault = call(trial.data(), options)) {
        return fault;
    }
    options.probes = &probes, options.in_unicorn = !interpreting_;
    probes.start(rows_, 1, label, number);
    auto fault = call(frame, options);
    probes.stop();
    return fault;
}

// Give the datapath the state before the instruction at `pc`.
void Machine::begin_signals(std::uint32_t pc)
{
    auto peek = [this](const Value &address) -> std::uint64_t {
        const Window &window = windows_[std::uint32_t(address.number()) >> window_bits];
        const std::uint64_t offset = address.number() - window.start;
        std::uint64_t word = 0;
        if (offset < window.size) {
            std::memcpy(&word, window.bytes + offset,
                        std::min<std::size_t>(core_.word, window.size - offset));
        }
        return word;
    };
    try {
        datapath_->before(pc, [this](Slot slot) { return word_of(slot); }, peek);
    } catch (const std::exception &error) { // nothing may be thrown through Unicorn's code
        wire_state_.reset();
        fail("unmodelled", 0, error.what());
    }
}

// Give it the state after that instruction, and pass its readings to any probes.
void Machine::observe_signals(std::uint32_t pc, const Instruction &instruction)
{
    if (!wire_state_) {
        return;
    }
    datapath_->after([this](Slot slot) { return word_of(slot); });
    if (Probes *probes = options_.probes) {
        probes->arrive(pc, only_lane, *wire_state_);
        for (std::size_t b = 0; b < instruction.beats.size(); b++) {
            datapath_->drive(b, only_lane, *wire_state_, *probes);
        }
    }
}

// Return a beat's sample of `data`, if one is recorded. A probe that keeps the terms apart gets
// those, and the `usual` sample.
unsigned Machine::weigh(std::size_t beat, unsigned usual)
{
    if (probing_ && probe_.width) {
        const std::uint64_t at = probed_cycle() - probe_.first;
        const bool kept = at < probe_.fetch.size();
        TermCounter counter(kept ? &probe_.terms[at * probe_.width] : nullptr,
                            kept ? probe_.width : 0);
        datapath_->drive(beat, only_lane, *wire_state_, counter);
        return usual;
    }
    LaneLevel level(rows_);
    if (options_.into || probing_) {
        datapath_->weigh(beat, only_lane, *wire_state_, level);
    }
    return level.common;
}

} // namespace leakbench
