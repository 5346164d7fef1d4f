// Splits the lock-step engine's lanes into groups, orders those, and merges them when they meet.
#include <algorithm>
#include <tuple>

#include "lockstep.hpp"

namespace leakbench
{

bool LockStep::Position::operator==(const Position &other) const
{
    auto all = [](const Position &p) {
        return std::tie(p.pc, p.thumb, p.it, p.phase, p.trace, p.trace_boundary,
                        p.traced_function_calls, p.traced_sp);
    };
    return all(*this) == all(other);
}

Value LockStep::wide_mask(const LaneSet &lanes)
{
    const Rows::Widened whole(rows_);
    return rows_.mask(lanes);
}

// Return all ones in a group's lanes.
const Value &LockStep::mask_of(Group &group)
{
    if (group.mask.is(Value())) {
        group.mask = any(group.lanes ^ all_) ? wide_mask(group.lanes) : Value(rows_.ones());
    }
    return group.mask;
}

// Move some lanes of the current group to a new group in the same state, which waits.
LockStep::Group &LockStep::split(const LaneSet &lanes)
{
    Group &from = *group_;
    if (mode_ == Mode::summing && from.at.trace == Trace::under_way) {
        throw Declined{"paths part"};
    }
    if (spare_.empty()) {
        spare_.push_back(std::make_unique<Group>());
    }
    Group &group = *fresh_.emplace_back(std::move(spare_.back()));
    spare_.pop_back();
    from.lanes = from.lanes ^ lanes;
    group.lanes = lanes;
    group.mask = from.mask = Value();
    group.at = from.at;
    group.history = from.history;
    group.deferred = false;
    group.wires = from.wires;
    for (const Slot slot : used_slots_) {
        group.slots[slot] = from.slots[slot];
    }
    if (mode_ == Mode::timing) {
        group.clock = from.clock;
    }
    regrouped_ = true;
    return group;
}

void LockStep::recycle(Owned group)
{
    for (const Slot slot : used_slots_) {
        group->slots[slot] = Value();
    }
    group->wires.reset();
    spare_.push_back(std::move(group));
}

// Add to the time of each lane of a group, so that it can go on with this clock and count.
void LockStep::settle_time(const Group &group, const Clock &clock, std::int64_t instructions)
{
    const auto cycles = std::int64_t(group.clock.now() - clock.now());
    each_lane(group.lanes, [&](std::size_t lane) {
        cycles_[rows_.call_in[lane]] += cycles;
        instructions_[rows_.call_in[lane]] += group.history.instructions - instructions;
    });
}

void LockStep::merge(Group &into, Group &other)
{
    for (const Slot slot : used_slots_) {
        if (!into.slots[slot].is(other.slots[slot])) {
            into.slots[slot] = rows_.select(mask_of(other), other.slots[slot], into.slots[slot]);
        }
    }
    if (into.wires && into.at.trace == Trace::under_way) {
        into.wires->merge(rows_, *other.wires, mask_of(other));
    }
    if (mode_ == Mode::timing && into.at.phase == Phase::inside) {
        settle_time(other, into.clock, into.history.instructions);
    }
    into.history.executed = std::max(into.history.executed, other.history.executed);
    into.deferred &= other.deferred;
    into.lanes = into.lanes ^ other.lanes;
    into.mask = Value();
    // Counters and pointers that differed on the way are often the same again.
    for (std::size_t reg = 0; !any(into.lanes ^ all_) && reg < core_.registers.size(); reg++) {
        if (const auto value = rows_.common(into.slots[reg], all_)) {
            into.slots[reg] = Value(*value);
        }
    }
}

// Choose the group to run next, after merging those that have met. If all have ended, go on from
// `prepare` to the call, or leave no group.
void LockStep::schedule()
{
    rows_.n = rows_.all;
    idle_lanes_ = 0;
    regrouped_ = false;
    fresh_.push_back(std::move(group_));
    for (Owned &group : fresh_) {
        if (group->at.phase == Phase::ended) {
            recycle(std::move(group));
            continue;
        }
        // Groups whose pipelines differ run on, and meet again once those have drained.
        const auto met = std::find_if(waiting_.begin(), waiting_.end(), [&](const Owned &other) {
            return other->at == group->at && other->history.depth == group->history.depth &&
                   other->history.last_call().back == group->history.last_call().back &&
                   (mode_ != Mode::timing || other->clock.stalls_like(group->clock));
        });
        if (met != waiting_.end()) {
            merge(*group, **met);
            recycle(std::move(*met));
            waiting_.erase(met);
        }
        const auto place = std::find_if(waiting_.begin(), waiting_.end(), [&](const Owned &other) {
            return other->order() <= group->order();
        });
        waiting_.insert(place, std::move(group));
    }
    fresh_.clear();
    if (waiting_.empty()) {
        return launched_ == Phase::preparing ? launch(layout_.invoke, Phase::before) : void();
    }
    group_ = std::move(waiting_.back());
    waiting_.pop_back();
    group_->deferred = false;
    if (mode_ == Mode::summing && group_->at.trace == Trace::under_way && !waiting_.empty()) {
        throw Declined{"paths part"};
    }
    fit_width();
}

bool LockStep::comes_first() const
{
    return group_->order() < waiting_.back()->order();
}

// Compute no lane past the last of the current group.
void LockStep::fit_width()
{
    const std::size_t count = count_of(group_->lanes);
    rows_.n = width_of(group_->lanes);
    const std::size_t idle = (rows_.n - count) / lane_group * lane_group;
    const bool keeps_lanes = mode_ == Mode::summing || mode_ == Mode::observing;
    idle_lanes_ = keeps_lanes || 2 * idle < rows_.n ? 0 : std::int64_t(idle);
    compact_in_ = std::int64_t(rows_.size() * (count + 4));
}

// Move the calls of the current group to the first lanes.
void LockStep::compact()
{
    std::vector<std::pair<std::size_t, std::size_t>> pairs;
    const std::size_t count = count_of(group_->lanes);
    std::size_t vacant = 0;
    each_lane(group_->lanes, [&](std::size_t lane) {
        if (lane >= count) {
            while (contains(group_->lanes, vacant)) {
                vacant++;
            }
            pairs.emplace_back(lane, vacant++);
        }
    });
    if (mode_ == Mode::recording) {
        traces.end_run();
    }
    rows_.swap_lanes(pairs);
    auto swap_in = [&](LaneSet &set) {
        LaneSet changed = {};
        for (const auto &[a, b] : pairs) {
            if (contains(set, a) != contains(set, b)) {
                insert(changed, a), insert(changed, b);
            }
        }
        set = set ^ changed;
    };
    swap_in(group_->lanes);
    for (const Owned &other : waiting_) {
        swap_in(other->lanes);
    }
    fit_width();
}

// Count the cycles of an instruction that runs in some lanes of the current group. If the lanes'
// pipelines would then differ, split some off to run it later instead, and return false.
bool LockStep::count_cycles(const Instruction &instruction, const LaneSet &running)
{
    Group &group = *group_;
    const Timing &timing = instruction.timing;
    const LaneSet skipping = running ^ group.lanes;
    const bool variable = timing.operands.rule != Rule::fixed;
    if (!any(running)) {
        group.clock.skip(timing);
    } else if (any(skipping)) {
        Clock ran = group.clock, skipped = group.clock;
        ran.run(timing, 0);
        skipped.skip(timing);
        if (variable || !ran.stalls_like(skipped)) {
            split(skipping);
            return false;
        }
        if (const auto gap = std::int64_t(skipped.now() - ran.now())) {
            each_lane(skipping, [&](std::size_t lane) { cycles_[rows_.call_in[lane]] += gap; });
        }
        group.clock = ran;
    } else if (variable) {
        auto operand = [&](std::size_t i, std::size_t lane) {
            const Slot slot = timing.operands.registers[i];
            return slot < max_registers ? rows_.get(group.slots[slot], lane) : 0;
        };
        unsigned added[max_lanes], least = ~0u, most = 0;
        each_lane(running, [&](std::size_t lane) {
            added[lane] = added_cycles(timing.operands, operand(0, lane), operand(1, lane));
            least = std::min(least, added[lane]), most = std::max(most, added[lane]);
        });
        Clock quickest = group.clock, slowest = group.clock;
        quickest.run(timing, least);
        slowest.run(timing, most);
        if (!quickest.stalls_like(slowest)) {
            LaneSet quick = {};
            each_lane(running, [&](std::size_t lane) {
                added[lane] == least ? insert(quick, lane) : void();
            });
            split(quick);
            return false;
        }
        each_lane(running,
                  [&](std::size_t lane) { cycles_[rows_.call_in[lane]] += added[lane] - least; });
        group.clock = quickest;
    } else {
        group.clock.run(timing, 0);
    }
    group.history.instructions++;
    return true;
}

} // namespace leakbench
