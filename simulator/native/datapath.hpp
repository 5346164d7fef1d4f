// Follows values through the elements of a core: its ports, buses, registers and the like.
//
// simulator/wiring.py says, for each instruction, which values it puts on which wires. This code
// knows no element by name. It keeps what each wire holds, and passes every value and transition to
// an observer, which tests them (probes.hpp) or adds them up to a sample (`Weigher`).
//
// The lock-step engine gives it rows of lanes, and a Machine one lane of uniform values.
#pragma once

#include <deque>
#include <unordered_map>

#include "lane_samples.hpp"

namespace leakbench
{

// What one instruction does to the wires. `InstructionWiring` in wiring.py explains the fields.
struct Wiring {
    static constexpr int none = -1;

    struct Signal {
        Source source;
        bool after;
        std::uint32_t number;
    };
    struct Test {
        std::uint32_t number;
        int signal, old, wire;
        unsigned weight;
        int term;

        bool is_transition() const { return old != none || wire != none; }
    };
    struct Update {
        int wire;
        std::uint64_t form;
        int signal;
    };
    struct Stage {
        std::size_t beat;
        int guard;
        std::vector<Test> tests;
        std::vector<Update> updates;
    };

    std::vector<Step> steps;
    std::vector<Signal> signals;
    std::vector<Stage> stages;
};

using WiringDecoder = std::function<Wiring(std::uint32_t address)>;

// The values that a wire may hold. Each was left by another form of instruction, and the one of
// form 0 was certainly put there.
struct Wire {
    struct Held {
        std::uint64_t form;
        Value value;
        Value origin; // the number of its signal; 0 in a lane that holds no such value
    };
    std::vector<Held> held;

    // Make it hold a value in the lanes in which `mask` is all ones.
    void hold(Rows &rows, std::uint64_t form, const Value &value, const Value &origin,
              const Value &mask);
    void clear(Rows &rows, const Value &mask);
    // Take the lanes of `mask` from another wire.
    void merge(Rows &rows, const Wire &other, const Value &mask);
};

// The wires of some lanes.
struct WireState {
    std::vector<Wire> wires;
    std::deque<Wire> recent; // what an observer keeps of the last instructions, the newest first

    void merge(Rows &rows, const WireState &other, const Value &mask);
};

// A value, or a transition from `old` to it, in some lanes. For a value alone, `old` is zero.
struct Reading {
    const Wiring::Test &test;
    const Value &value, &old, &origin;
    std::uint64_t form; // of `old`
    const LaneSet &lanes;
};

class Observer
{
public:
    // The origin of a value that no traced instruction has left. Signals have higher numbers.
    static constexpr std::uint32_t no_partner = 1;

    // Some lanes have run the instruction at `pc`, whose readings follow.
    virtual void arrive(std::uint32_t, const LaneSet &, WireState &) {}
    virtual bool is_watching() const { return true; } // whether it wants them
    virtual void take(const Reading &reading) = 0;

protected:
    ~Observer() = default;
};

// Adds the weighted Hamming distances of one beat's readings to a sample.
class Weigher final : public Observer
{
public:
    Weigher(Rows &rows, const LaneSet &lanes, LaneLevel &level)
        : rows_(rows), lanes_(lanes), level_(level)
    {
    }
    void take(const Reading &reading) override;

private:
    Rows &rows_;
    const LaneSet &lanes_;
    LaneLevel &level_;
};

// Adds up the Hamming distances of one lane's readings by their terms, each to at most 255.
// The last of the `count` is no term, but is set if a transition begins at an unknown value.
class TermCounter final : public Observer
{
public:
    TermCounter(std::uint8_t *terms, std::size_t count) : terms_(terms), count_(count) {}
    void take(const Reading &reading) override;

private:
    std::uint8_t *terms_;
    std::size_t count_;
};

class Datapath
{
public:
    Datapath(Rows &rows, WiringDecoder decoder)
        : rows_(rows), decoder_(std::move(decoder)), temporaries_(max_slots)
    {
    }

    // Compute the signals of the instruction at `pc` that is about to run. read(slot) returns a
    // register or a flag, and peek(address) an aligned word of memory.
    template <class Read, class Peek> void before(std::uint32_t pc, Read read, Peek peek)
    {
        wiring_ = &wiring_at(pc);
        auto value_of = [&](Slot slot, std::uint64_t constant) {
            return slot == zero_slot        ? Value(constant)
                   : slot < first_temporary ? Value(read(slot))
                                            : temporaries_[slot];
        };
        for (const Step &step : wiring_->steps) {
            const Value a = value_of(step.a, 0);
            temporaries_[step.to] =
                step.op == Op::load
                    ? Value(peek(a))
                    : rows_.compute(step, a, value_of(step.b, step.constant), value_of(step.c, 0));
        }
        signals_.clear();
        for (const Wiring::Signal &signal : wiring_->signals) {
            signals_.push_back(value_of(signal.source.slot, signal.source.constant));
        }
        for (const Step &step : wiring_->steps) {
            temporaries_[step.to] = Value();
        }
    }

    // Read the registers that it has written.
    template <class Read> void after(Read read)
    {
        for (std::size_t i = 0; i < signals_.size(); i++) {
            if (const Wiring::Signal &signal = wiring_->signals[i]; signal.after) {
                signals_[i] = Value(read(signal.source.slot));
            }
        }
    }

    // Put the signals of one of its beats on the wires of some lanes.
    void drive(std::size_t beat, const LaneSet &lanes, WireState &state, Observer &observer);
    // Return the sample of that beat, in `level`.
    void weigh(std::size_t beat, const LaneSet &lanes, WireState &state, LaneLevel &level);

private:
    const Wiring &wiring_at(std::uint32_t pc);
    void read(const Wiring::Test &test, const LaneSet &lanes, const WireState &state,
              Observer &observer);

    Rows &rows_;
    const WiringDecoder decoder_;
    std::unordered_map<std::uint32_t, Wiring> known_;
    const Wiring *wiring_ = nullptr;
    std::vector<Value> temporaries_, signals_;
};

} // namespace leakbench
