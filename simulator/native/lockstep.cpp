#include "lockstep.hpp"

#include <stdexcept>

#include "lb_random.h"

namespace leakbench
{

constexpr std::uint64_t long_call = 1000; // instructions

LockStep::LockStep(const Lanes &lanes, Core core, Layout layout, Decoder decoder,
                   WiringDecoder wiring, std::vector<std::uint64_t> initial_slots)
    : core_(std::move(core)), layout_(std::move(layout)), initial_slots_(std::move(initial_slots)),
      code_(layout_, std::move(decoder)), rows_(lanes, core_.word), memory_(layout_, rows_),
      temporaries_(max_slots)
{
    if (initial_slots_.size() != first_temporary) {
        throw std::invalid_argument("each register and flag needs an initial value");
    }
    if (wiring) {
        datapath_.emplace(rows_, std::move(wiring));
    }
    for (Slot slot = 0; slot < group_slots; slot++) {
        const bool flag = core_.status && slot >= first_flag && slot <= greater_equal_bytes;
        if (slot < core_.registers.size() || flag || slot >= address_wires) {
            used_slots_.push_back(slot);
        }
    }
}

void LockStep::start(Calls calls, Mode mode)
{
    for (const Region &region : layout_.regions) {
        if (!calls.count || calls.count > max_lanes ||
            (region.use == Use::argument &&
             region.frame_offset + region.contents.size() > calls.stride)) {
            throw std::invalid_argument("give 1 to 512 whole frames");
        }
    }
    mode_ = mode;
    rows_.all = (calls.count + lane_group - 1) / lane_group * lane_group;
    all_ = {};
    for (std::size_t lane = 0; lane < rows_.all; lane++) {
        insert(all_, lane);
        rows_.call_in[lane] = std::uint16_t(lane);
    }
    waiting_.clear(), fresh_.clear();
    refusal.clear();
    cut_short_ = false;
    idle_lanes_ = 0;
    samples_ = 0;
    cycles_ = instructions_ = {};
    memory_.reset(calls.frames, calls.stride, calls.count);
    launch(layout_.prepare ? layout_.prepare : layout_.invoke,
           layout_.prepare ? Phase::preparing : Phase::before);
}

// Begin a function of the harness in all lanes, from fresh registers and an empty stack.
void LockStep::launch(std::uint32_t function, Phase phase)
{
    memory_.wipe_stack();
    rows_.n = rows_.all;
    group_ = std::make_unique<Group>();
    group_->lanes = all_;
    group_->at.pc = function & ~1u;
    group_->at.thumb = core_.code_bit;
    group_->at.phase = launched_ = phase;
    for (Slot slot = 0; slot < first_temporary; slot++) {
        group_->slots[slot] = Value(initial_slots_[slot]);
    }
    for (const RandomRegister &random : layout_.random_registers) {
        each_lane(all_, [&](std::size_t lane) { refill(random, lane); });
    }
}

bool LockStep::time(Calls calls, std::int64_t *cycles, std::int64_t *instructions)
{
    start(calls, Mode::timing);
    resume();
    std::copy_n(cycles_.begin(), calls.count, cycles);
    std::copy_n(instructions_.begin(), calls.count, instructions);
    return refusal.empty();
}

bool LockStep::record(Calls calls, Segment segment)
{
    start(calls, Mode::recording);
    traces.start(rows_);
    resume();
    if (refusal.empty() && traces.finish() > segment.most) {
        refusal = "a trace is too long";
    }
    return refusal.empty();
}

void LockStep::start_sums(Calls calls, Segment segment, LaneSums &sums, const std::int64_t *numbers,
                          const std::uint8_t *labels)
{
    start(calls, Mode::summing);
    segment_ = segment;
    sums_ = &sums;
    sums.start(rows_, calls.count, numbers, labels);
}

bool LockStep::finish()
{
    if (!cut_short_) {
        memory_.copy_arguments();
    }
    return !cut_short_;
}

LB_HOT void LockStep::run()
{
    try {
        while (group_ && (mode_ != Mode::summing || sums_->has_room())) {
            step();
            if (cut_short_) {
                group_.reset();
            } else if (regrouped_ || (!waiting_.empty() && !comes_first())) {
                schedule();
            } else if (idle_lanes_ && (compact_in_ -= idle_lanes_) < 0) {
                compact();
            }
        }
    } catch (const Declined &declined) {
        refusal = declined.reason;
        group_.reset();
        address_.finish(), data_.finish();
        std::fill(temporaries_.begin(), temporaries_.end(), Value());
    }
}

void LockStep::resume()
{
    run();
}

inline const Value &LockStep::operator[](Slot slot) const
{
    return slot < first_temporary ? group_->slots[slot] : temporaries_[slot];
}

inline Value LockStep::value_of(const Source &source) const
{
    return source.slot == zero_slot ? Value(source.constant) : (*this)[source.slot];
}

inline const Instruction &LockStep::lifted(const Position &at)
{
    const Instruction *instruction = code_.find(at.pc);
    if (!instruction) {
        if (!code_.contains(at.pc)) {
            throw Declined{"a jump leaves the code"};
        }
        try {
            instruction = &code_.lift(at.pc, at.thumb || core_.code_bit, at.it);
        } catch (const std::exception &) { // a Machine will fail in the same way, and say why
            throw Declined{"an instruction cannot be decoded"};
        }
    }
    refused_at = at.pc;
    if (!instruction->exact || instruction->thumb != at.thumb) {
        throw Declined{"the engine lacks the instruction"};
    }
    return *instruction;
}

// Run one instruction of the current group.
inline void LockStep::step()
{
    Group &group = *group_;
    const Instruction &instruction = lifted(group.at);
    // `running` has the lanes whose condition holds. If only some do, `pass` is their mask.
    LaneSet running = group.lanes;
    if (instruction.condition != always) {
        const LaneSet set = rows_.differing(group.slots[instruction.tested()], 0, group.lanes);
        running = instruction.runs_with(1) ? set : set ^ group.lanes;
    }
    while (mode_ == Mode::timing && group.at.phase == Phase::inside &&
           !count_cycles(instruction, running)) {
        running = running & group.lanes;
    }
    const bool runs = any(running), traced = group.at.trace == Trace::under_way;
    const Value partial = runs && any(running ^ group.lanes) ? wide_mask(running) : Value();
    const Value *pass = partial.is_uniform() ? nullptr : &partial;
    accesses_.clear();
    if (traced && group.wires) {
        begin_signals();
    }
    if (runs) {
        execute(instruction, running, pass);
    }
    // A jump's operands are read now, since its writes may replace them.
    const LaneSet jumping = instruction.jumps && runs
                                ? rows_.differing(value_of(instruction.taken), 0, running)
                                : LaneSet{};
    target_ = any(jumping) ? value_of(instruction.target) : Value();
    if (runs) {
        for (std::size_t b = 0; traced && b < instruction.beats.size(); b++) {
            const Beat &beat = instruction.beats[b];
            std::for_each(beat.read, beat.read + beat.reads,
                          [&](Slot r) { old_[r] = group.slots[r]; });
            std::for_each(beat.written, beat.written + beat.writes,
                          [&](Slot r) { old_[r] = group.slots[r]; });
        }
        for (const Write &write : instruction.writes) {
            Value &to = group.slots[write.to];
            to = pass ? rows_.select(*pass, value_of(write.from), to) : value_of(write.from);
            // Cores differ in whether they keep the stack pointer's two low bits.
            if (write.to == core_.stack_pointer &&
                any(rows_.differing(rows_.extract(to, 0, 2), 0, group.lanes))) {
                throw Declined{"the stack pointer is not aligned"};
            }
        }
    }
    if (traced && group.wires) {
        observe_signals(instruction);
    }
    if (traced && mode_ != Mode::observing) {
        retire(instruction, running, pass);
    }
    for (const Step &step : instruction.steps) {
        temporaries_[step.to] = Value();
    }
    if (++group.history.executed > max_instructions) {
        throw Declined{"a call is too long"};
    }
    jump(instruction, jumping);
}

inline void LockStep::execute(const Instruction &instruction, const LaneSet &running,
                              const Value *pass)
{
    for (const Step &step : instruction.steps) {
        if (step.op < Op::load) {
            const Value constant(step.constant);
            temporaries_[step.to] =
                rows_.compute(step, (*this)[step.a],
                              step.b == zero_slot ? constant : (*this)[step.b], (*this)[step.c]);
        } else if (step.op != Op::observe) {
            const unsigned first = accesses_.empty() ? instruction.alignment : 1;
            transfer(step, core_.aligned_only ? step.bits / 8 : first, running, pass);
        }
    }
}

// Load or store: for all lanes at once if they use the same address, and else lane by lane. The
// step's temporary gets what was on the bus.
void LockStep::transfer(const Step &step, unsigned alignment, const LaneSet &running,
                        const Value *pass)
{
    const unsigned size = step.bits / 8;
    const Value &address = (*this)[step.a];
    Value &value = temporaries_[step.to];
    const std::optional<std::uint64_t> at = rows_.common(address, running);
    if (step.op == Op::store) {
        value = value_of({step.b, step.constant});
        value = group_->at.trace == Trace::under_way ? rows_.extract(value, 0, step.bits) : value;
        if (at) {
            memory_.store(*at, size, alignment, value, pass ? *pass : mask_of(*group_));
        } else {
            each_lane(running, [&](std::size_t lane) {
                memory_.store(lane, rows_.get(address, lane), size, alignment,
                              rows_.get(value, lane));
            });
        }
    } else if (at) {
        value = memory_.load(*at, size, alignment);
    } else {
        value = rows_.fresh();
        auto *words = static_cast<char *>(value.words());
        each_lane(running, [&](std::size_t lane) {
            store_bytes(words + lane * rows_.word, rows_.word,
                        memory_.load(lane, rows_.get(address, lane), size, alignment));
        });
    }
    accesses_.push_back({at ? Value(*at) : address, &value});
    for (const RandomRegister &random : layout_.random_registers) {
        if (!at || random.overlaps(*at, size)) {
            each_lane(running, [&](std::size_t lane) {
                if (random.overlaps(rows_.get(address, lane), size)) {
                    refill(random, lane);
                }
            });
        }
    }
}

// Put the next word of a lane's generator in a random register.
LB_NOINLINE void LockStep::refill(const RandomRegister &random, std::size_t lane)
{
    lb_random state;
    for (unsigned i = 0; i < 4; i++) {
        state.s[i] = std::uint32_t(memory_.load(lane, random.state + 4 * i, 4, 4));
    }
    memory_.store(lane, random.address, 4, 4, lb_random_word(&state));
    for (unsigned i = 0; i < 4; i++) {
        memory_.store(lane, random.state + 4 * i, 4, 4, state.s[i]);
    }
}

// Send each lane of the current group on: those of `jumping` to `target_`, and the rest to the next
// instruction. Lanes that go to different places get groups of their own.
inline void LockStep::jump(const Instruction &instruction, const LaneSet &jumping)
{
    Group &group = *group_;
    for (LaneSet left = jumping; any(left);) {
        const std::uint64_t to = rows_.get(target_, first_lane(left));
        const LaneSet there = left ^ rows_.differing(target_, to, left);
        if (!any(there ^ group.lanes)) {
            return advance(group, instruction, to, true);
        }
        advance(split(there), instruction, to, true);
        left = left ^ there;
    }
    advance(group, instruction, (group.at.pc + instruction.size) | group.at.thumb, false);
}

// Move a group from an instruction to the address `to`, which has the Thumb bit.
inline void LockStep::advance(Group &group, const Instruction &instruction, std::uint64_t to,
                              bool jumped)
{
    Position &at = group.at;
    const std::uint32_t next = at.pc + instruction.size;
    if (to >> 32) {
        throw Declined{"a jump leaves the code"};
    }
    at.pc = std::uint32_t(to) & ~1u, at.thumb = to & 1, at.it = instruction.it;
    if (mode_ == Mode::timing) {
        group.clock.leave(instruction.timing, at.pc != next);
    }
    if (jumped && instruction.calls) {
        group.history.depth++;
        group.history.last_call() = {next, std::uint32_t(group.history.executed)};
        if (const Instruction *after = code_.find(next);
            after && after->ends_long_call && any(group.lanes ^ all_)) {
            group.deferred = 4 * count_of(group.lanes) < rows_.all;
            regrouped_ = true; // a group that has deferred the same call can join it
        }
    } else if (jumped && group.history.depth && at.pc == group.history.last_call().back) {
        if (const Instruction *after = code_.find(at.pc)) {
            after->ends_long_call |=
                group.history.executed - group.history.last_call().began > long_call;
        }
        group.history.depth--;
    }
    const std::uint32_t boundary = at.phase == Phase::before   ? layout_.entry
                                   : at.phase == Phase::inside ? return_address_
                                                               : layout_.halt;
    if (at.pc == boundary) {
        cross_phase_boundary(group);
    }
    if (at.pc == at.trace_boundary) {
        cross_trace_boundary(group);
    }
}

// Return the value of a register, on which a group's lanes must agree.
std::uint32_t LockStep::common(const Group &group, std::size_t slot)
{
    if (const auto value = rows_.common(group.slots[slot], group.lanes)) {
        return std::uint32_t(*value);
    }
    throw Declined{"calls have different stacks"};
}

// Enter the function under test, leave it, or come to the end of a function of the harness.
LB_COLD void LockStep::cross_phase_boundary(Group &group)
{
    Position &at = group.at;
    regrouped_ = true;
    if (at.phase == Phase::before) {
        if (any(group.lanes ^ all_)) {
            throw Declined{"paths part in the harness"};
        }
        at.phase = Phase::inside;
        return_address_ = common(group, core_.link) & ~1u;
        entry_sp_ = common(group, core_.stack_pointer);
        memory_.narrow_stack(entry_sp_ - layout_.stack_limit);
        at.trace_boundary = mode_ == Mode::timing ? nowhere : layout_.traced_function;
        group.clock = {};
        return;
    }
    if (at.phase == Phase::inside) {
        if (mode_ == Mode::timing) {
            settle_time(group, Clock(), 0);
        } else if (at.trace == Trace::ahead) {
            throw Declined{"nothing was traced"};
        } else if (mode_ == Mode::summing && !sums_->is_complete()) {
            throw Declined{"paths part"};
        }
        at.phase = Phase::after;
        at.trace = Trace::over;
        at.trace_boundary = nowhere;
    }
    if (at.pc == layout_.halt) {
        if (at.thumb != bool(core_.code_bit)) {
            throw Declined{"a jump leaves the code"};
        }
        at.phase = Phase::ended;
        stack_used = entry_sp_ - std::min(memory_.lowest, entry_sp_);
    }
}

// Start tracing on entry to the traced function, or stop on its return.
LB_COLD void LockStep::cross_trace_boundary(Group &group)
{
    Position &at = group.at;
    regrouped_ = true;
    if (at.trace == Trace::under_way) {
        if (common(group, core_.stack_pointer) >= at.traced_sp) { // or a deeper call has returned
            at.trace = Trace::over;
            at.trace_boundary = nowhere;
        }
    } else if (++at.traced_function_calls == layout_.traced_call) {
        at.trace = Trace::under_way;
        at.trace_boundary = common(group, core_.link) & ~1u;
        at.traced_sp = common(group, core_.stack_pointer);
        fetch_wires_ = at.pc;
        if (datapath_) {
            group.wires.emplace();
        }
    }
}

// Emit the samples of the instruction that has just run in the lanes of `running`, one for each
// beat. In the group's other lanes, the wires stay as they are, and the samples are zero.
inline void LockStep::retire(const Instruction &instruction, const LaneSet &running,
                             const Value *pass)
{
    Group &group = *group_;
    const std::size_t beats = instruction.beats.size();
    for (std::size_t b = 0; b < beats && !cut_short_; b++) {
        const bool kept = mode_ != Mode::summing || samples_ >= segment_.first;
        Value bus;
        auto put = [&](Value &wires, const Value &value, LaneLevel &level, auto model) {
            if (pass) {
                model(wires, rows_.select(*pass, value, wires), level);
            } else if (kept) {
                model(wires, value, level);
            } else {
                wires = value;
            }
        };
        auto data = [](Value &wires, const Value &value, LaneLevel &to) {
            drive(wires, value, to);
        };
        auto address = [](Value &wires, const Value &value, LaneLevel &to) {
            toggle(wires, value, to);
        };
        address_.clear(), data_.clear();
        if (any(running)) {
            visit_beat(
                instruction.beats[b], b, beats, accesses_.size(),
                [&](std::size_t port, std::size_t reg) {
                    put(group.slots[first_port + port], old_[reg], data_, data);
                },
                [&](std::size_t reg) { put(old_[reg], group.slots[reg], data_, data); },
                [&](std::size_t number) {
                    bus = accesses_[number].address;
                    put(group.slots[address_wires], bus, address_, address);
                    put(group.slots[bus_wires], *accesses_[number].value, data_, data);
                });
        }
        address_.finish(), data_.finish();
        if (pass) {
            address_.keep_only(running), data_.keep_only(running);
            bus = rows_.select(*pass, bus, Value());
        }
        if (group.wires) {
            datapath_->weigh(b, group.lanes, *group.wires, data_);
        }
        const LaneSample sample{group.at.pc, bus, address_, data_};
        if (mode_ == Mode::recording) {
            traces.add(group.lanes, sample);
            if (traces.is_full()) {
                throw Declined{"the calls take too many paths, or too long ones"};
            }
            continue;
        }
        const unsigned control = fetch_level(fetch_wires_, group.at.pc);
        if (kept) {
            sums_->add(sample, control);
        }
        cut_short_ = ++samples_ == segment_.end && segment_.end < segment_.most;
    }
}

} // namespace leakbench
