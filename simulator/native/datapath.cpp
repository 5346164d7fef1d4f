#include "datapath.hpp"

#include <algorithm>

namespace leakbench
{

void Wire::hold(Rows &rows, std::uint64_t form, const Value &value, const Value &origin,
                const Value &mask)
{
    auto place = std::find_if(held.begin(), held.end(), [=](Held &h) { return h.form == form; });
    if (place == held.end()) {
        place = held.insert(place, {form, value, Value()});
    }
    place->value = rows.select(mask, value, place->value);
    place->origin = rows.select(mask, origin, place->origin);
}

void Wire::clear(Rows &rows, const Value &mask)
{
    if (mask.is(Value(rows.ones()))) {
        held.clear();
    }
    for (Held &each : held) {
        each.origin = rows.select(mask, Value(), each.origin);
    }
}

void Wire::merge(Rows &rows, const Wire &other, const Value &mask)
{
    for (Held &own : held) {
        auto same = [&](const Held &theirs) { return theirs.form == own.form; };
        if (std::none_of(other.held.begin(), other.held.end(), same)) {
            own.origin = rows.select(mask, Value(), own.origin);
        }
    }
    for (const Held &theirs : other.held) {
        hold(rows, theirs.form, theirs.value, theirs.origin, mask);
    }
}

void WireState::merge(Rows &rows, const WireState &other, const Value &mask)
{
    const Wire empty;
    auto merge_all = [&](auto &own, const auto &theirs) {
        own.resize(std::max(own.size(), theirs.size()));
        for (std::size_t i = 0; i < own.size(); i++) {
            own[i].merge(rows, i < theirs.size() ? theirs[i] : empty, mask);
        }
    };
    merge_all(wires, other.wires);
    merge_all(recent, other.recent);
}

void Weigher::take(const Reading &reading)
{
    const Value old = any(reading.lanes ^ lanes_)
                          ? rows_.select(rows_.mask(reading.lanes), reading.old, reading.value)
                          : reading.old;
    level_.add(reading.value, old, reading.test.weight);
}

void TermCounter::take(const Reading &reading)
{
    // On a chip, a wire that this call has not driven holds what an earlier one left, and not zero.
    const Wiring::Test &test = reading.test;
    const bool is_known = test.wire == Wiring::none || test.old != Wiring::none ||
                          reading.origin.number() != no_partner;
    if (!is_known && count_) {
        terms_[count_ - 1] = 1;
    }
    if (std::size_t(test.term) + 1 < count_) {
        std::uint8_t &sum = terms_[reading.test.term];
        const unsigned distance = hamming_distance(reading.value.number(), reading.old.number());
        sum = std::uint8_t(std::min(sum + distance, 255u));
    }
}

const Wiring &Datapath::wiring_at(std::uint32_t pc)
{
    const auto found = known_.find(pc);
    return found != known_.end() ? found->second : known_.emplace(pc, decoder_(pc)).first->second;
}

void Datapath::read(const Wiring::Test &test, const LaneSet &lanes, const WireState &state,
                    Observer &observer)
{
    const Value &value = signals_[test.signal], zero, unknown(Observer::no_partner);
    const Wire *wire =
        std::size_t(test.wire) < state.wires.size() ? &state.wires[test.wire] : nullptr;
    LaneSet left = lanes;
    for (std::size_t i = 0; wire && i < wire->held.size(); i++) {
        const Wire::Held &held = wire->held[i];
        if (const LaneSet holding = rows_.differing(held.origin, 0, lanes); any(holding)) {
            const Value &old = test.old == Wiring::none ? held.value : signals_[test.old];
            observer.take({test, value, old, held.origin, held.form, holding});
            left = left ^ (left & holding);
        }
    }
    // For a trace, a wire that holds nothing is at zero. A probe of that would repeat the value's.
    if (any(left) && (test.wire == Wiring::none || test.old != Wiring::none || test.weight)) {
        const Value &old = test.old == Wiring::none ? zero : signals_[test.old];
        observer.take({test, value, old, unknown, 0, left});
    }
}

void Datapath::drive(std::size_t beat, const LaneSet &lanes, WireState &state, Observer &observer)
{
    const bool watching = observer.is_watching();
    for (const Wiring::Stage &stage : wiring_->stages) {
        if (stage.beat != beat) {
            continue;
        }
        const LaneSet driven = rows_.differing(signals_[stage.guard], 0, lanes);
        if (!any(driven)) {
            continue;
        }
        for (std::size_t i = 0; watching && i < stage.tests.size(); i++) {
            read(stage.tests[i], driven, state, observer);
        }
        const Value mask = any(driven ^ lanes) ? rows_.mask(driven) : Value(rows_.ones());
        for (const Wiring::Update &update : stage.updates) {
            state.wires.resize(std::max(state.wires.size(), std::size_t(update.wire) + 1));
            Wire &wire = state.wires[update.wire];
            if (!update.form) {
                wire.clear(rows_, mask);
            }
            if (update.signal != Wiring::none) {
                wire.hold(rows_, update.form, signals_[update.signal],
                          Value(wiring_->signals[update.signal].number), mask);
            }
        }
    }
}

void Datapath::weigh(std::size_t beat, const LaneSet &lanes, WireState &state, LaneLevel &level)
{
    Weigher weigher(rows_, lanes, level);
    level.clear();
    drive(beat, lanes, state, weigher);
    level.finish();
    level.saturate();
}

} // namespace leakbench
