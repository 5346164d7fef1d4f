// The lock-step engine interprets up to 512 calls at once, one in each lane.
//
// Lanes that are at the same instruction form a group, which has its own registers. A jump that
// they do not agree on splits the group. The group in the deepest call and at the lowest address
// runs first, so that groups meet after a branch or a loop, and are merged again. A small group
// defers a long call while others in its function can run, so that the lanes
// which take a rare path in different turns of an outer loop take it together.
//
// Its results equal a Machine's bit for bit, or else it declines, and the caller makes those calls
// on a Machine, which also explains faults. An engine belongs to one thread at a time.
#pragma once

#include <string>
#include <tuple>

#include "lane_memory.hpp"
#include "lane_samples.hpp"
#include "lane_traces.hpp"
#include "probes.hpp"

namespace leakbench
{

class LockStep
{
public:
    // `initial_slots` is what Machine::initial_slots() gives. With a `wiring`, the channel `data`
    // is the weighted sum of its tests.
    LockStep(const Lanes &lanes, Core core, Layout layout, Decoder decoder, WiringDecoder wiring,
             std::vector<std::uint64_t> initial_slots);
    LockStep(const LockStep &) = delete;

    // The frames of calls. They must stay valid until the calls end, and until `finish` if that is
    // called. Only `finish` changes them.
    struct Calls {
        std::uint8_t *frames;
        std::size_t stride, count;
    };

    // Make the calls, and write the cycles and the instructions of each. Return false if declined.
    bool time(Calls calls, std::int64_t *cycles, std::int64_t *instructions);
    // Make the calls, and keep their traces in `traces`. Return false if declined.
    bool record(Calls calls, Segment segment);
    // Begin calls whose samples go to `sums`. If the trace goes on after the segment, the calls do
    // not, and have no results.
    void start_sums(Calls calls, Segment segment, LaneSums &sums, const std::int64_t *traces,
                    const std::uint8_t *labels);
    // Make calls of one class, and add their values and transitions to `probes`. `first` is the
    // number of the first. If they are declined, return false; the probes are then of no use.
    bool observe(Calls calls, Probes &probes, bool label, std::uint32_t first);
    // Run until the calls end, are declined, or have filled the tiles of those sums.
    void resume();

    bool ended() const { return !group_; }
    // Write the calls' results back to the frames, and return false if they have none.
    bool finish();

    LaneTraces traces;
    std::uint32_t stack_used = 0;
    std::uint64_t max_instructions = 0; // after which the calls are declined
    // Why the last calls were declined, if they were, and at which instruction.
    std::string refusal;
    std::uint32_t refused_at = 0;

private:
    enum class Mode { timing, recording, summing, observing };
    enum class Phase { preparing, before, inside, after, ended };
    enum class Trace { ahead, under_way, over };

    // Where a group is in its call. Groups can be merged only if this is the same.
    struct Position {
        std::uint32_t pc = 0;
        bool thumb = false;
        std::uint8_t it = 0;
        Phase phase = Phase::before;
        Trace trace = Trace::ahead;
        std::uint32_t trace_boundary = nowhere, traced_function_calls = 0, traced_sp = 0;

        bool operator==(const Position &other) const;
    };
    // The slots of a group that come after its registers and flags.
    static constexpr Slot address_wires = first_temporary, bus_wires = address_wires + 1,
                          first_port = bus_wires + 1, group_slots = first_port + max_ports;
    struct Call {
        std::uint32_t back, began; // its return address, and `executed` when it was made
    };
    struct History {
        // The depth of a group's calls, and the last of them. These only guide the order.
        std::uint32_t depth = 0;
        Call calls[8] = {};
        std::uint64_t executed = 0;    // at least as many instructions as any of its lanes has run
        std::int64_t instructions = 0; // of the timed call

        Call &last_call() { return calls[depth % std::size(calls)]; }
    };
    // A lane's time is its group's, plus its call's entry in `cycles_` and `instructions_`.
    struct Group {
        LaneSet lanes;
        Value mask; // all ones in its lanes; zero if that has not been needed yet
        Position at;
        History history;
        bool deferred = false; // it has just made a call, and lets the calling function run first
        std::array<Value, group_slots> slots;
        Clock clock;
        std::optional<WireState> wires; // while a wiring is followed

        // The least group runs first. Groups wait for each other at each end of the trace.
        auto order() const
        {
            return std::tuple(at.trace, ~(history.depth - deferred), deferred, at.pc);
        }
    };
    using Owned = std::unique_ptr<Group>;
    struct Accessed {
        Value address;
        const Value *value;
    };

    // lockstep.cpp: the course of the calls
    void start(Calls calls, Mode mode);
    void launch(std::uint32_t function, Phase phase);
    void run();
    void step();
    const Instruction &lifted(const Position &at);
    void execute(const Instruction &instruction, const LaneSet &running, const Value *pass);
    void transfer(const Step &step, unsigned alignment, const LaneSet &running, const Value *pass);
    void refill(const RandomRegister &random, std::size_t lane);
    void jump(const Instruction &instruction, const LaneSet &jumping);
    void advance(Group &group, const Instruction &instruction, std::uint64_t to, bool jumped);
    void cross_phase_boundary(Group &group);
    void cross_trace_boundary(Group &group);
    void retire(const Instruction &instruction, const LaneSet &running, const Value *pass);
    std::uint32_t common(const Group &group, std::size_t slot);
    const Value &operator[](Slot slot) const;
    Value value_of(const Source &source) const;

    // lane_wires.cpp: following a wiring
    void begin_signals();
    void observe_signals(const Instruction &instruction);

    // lane_groups.cpp: splitting, ordering and merging groups
    Group &split(const LaneSet &lanes);
    bool comes_first() const;
    void schedule();
    void fit_width();
    void compact();
    Value wide_mask(const LaneSet &lanes);
    void merge(Group &into, Group &other);
    void settle_time(const Group &group, const Clock &clock, std::int64_t instructions);
    const Value &mask_of(Group &group);
    void recycle(Owned group);
    bool count_cycles(const Instruction &instruction, const LaneSet &running);

    const Core core_;
    const Layout layout_;
    const std::vector<std::uint64_t> initial_slots_;
    std::vector<Slot> used_slots_; // those of a group that this core has
    Code code_;
    Rows rows_; // before all that holds values, so that it outlives them
    LaneMemory memory_;
    std::vector<Value> temporaries_;
    std::array<Value, max_registers>
        old_; // the registers of the current instruction, before it ran
    LaneLevel address_{rows_}, data_{rows_};
    std::optional<Datapath> datapath_;
    std::vector<Accessed> accesses_;
    Value target_; // of the current jump

    // The state of one run.
    Mode mode_ = Mode::timing;
    Phase launched_ = Phase::before;
    Segment segment_;
    LaneSums *sums_ = nullptr;
    Probes *probes_ = nullptr;
    LaneSet all_ = {};
    Owned group_;                // the one that runs
    std::vector<Owned> waiting_; // the next to run is the last
    std::vector<Owned> fresh_;   // those that the current instruction has split off
    std::vector<Owned> spare_;
    // The lanes that are computed for the current group in vain, and how many more such lanes of an
    // instruction are worth as much as moving its calls to the first lanes.
    std::int64_t idle_lanes_ = 0, compact_in_ = 0;
    bool regrouped_ = false, cut_short_ = false;
    std::uint32_t return_address_ = 0, entry_sp_ = 0;
    std::uint64_t samples_ = 0, fetch_wires_ = 0; // these count only for sums
    std::array<std::int64_t, max_lanes> cycles_ = {}, instructions_ = {};
};

} // namespace leakbench
