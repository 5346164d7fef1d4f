#include "taint.hpp"

#include <algorithm>

namespace leakbench
{

using Word = std::uint64_t;

constexpr std::size_t most_findings = 1 << 14;

static Word ones(unsigned bits)
{
    return ~Word(0) >> (64 - bits);
}

static Taint taint_of(Word bits, Word origins)
{
    return {bits, bits ? origins : 0};
}

void Flow::index()
{
    auto note = [](std::vector<std::uint8_t> &slots, std::uint8_t slot) {
        if (slot < first_temporary && std::find(slots.begin(), slots.end(), slot) == slots.end()) {
            slots.push_back(slot);
        }
    };
    for (const Step &step : steps) {
        note(inputs, step.a);
        note(inputs, step.b);
        note(outputs, step.to);
    }
}

Taint Shadow::get(std::uint32_t address)
{
    const auto page = pages_.find(address / page_size);
    const std::uint32_t at = address % page_size;
    return page == pages_.end() ? Taint{} : Taint{page->second.bits[at], page->second.origins[at]};
}

void Shadow::set(std::uint32_t address, std::uint8_t bits, Word origins)
{
    if (bits || pages_.count(address / page_size)) {
        Page &page = pages_[address / page_size];
        page.bits[address % page_size] = bits;
        page.origins[address % page_size] = bits ? origins : 0;
    }
}

void Shadow::fill(std::uint32_t start, Word size, Word origins)
{
    for (Word i = 0; i < size; i++) {
        set(std::uint32_t(start + i), origins ? 0xff : 0, origins);
    }
}

void Tracker::start(const std::vector<Secret> &secrets)
{
    slots_ = {};
    flow_ = nullptr;
    reporting = false;
    for (const Secret &secret : secrets) {
        mark(secret.start, secret.size, secret.origins);
    }
}

void Tracker::report(const MachineView &machine, Leak leak, bool conditional, Word origins)
{
    if (reporting && origins && leak != Leak::none) {
        // Past the limit, callers are dropped, so that no instruction is.
        auto callers =
            findings.size() < most_findings ? machine.callers() : std::vector<std::uint32_t>{};
        findings[{pc_, int(leak), conditional, std::move(callers)}] |= origins;
    }
}

static Word shifted(Op op, Word x, Word amount, unsigned bits)
{
    if (op == Op::rotate) {
        amount %= bits;
        return amount ? x >> amount | x << (bits - amount) : x;
    }
    if (op == Op::shift_signed) {
        return Word(std::int64_t(x << (64 - bits)) >> (64 - bits) >> std::min<Word>(amount, 63));
    }
    return amount >= bits ? 0 : (op == Op::shift_left ? x << amount : x >> amount);
}

// Return a step's value, and the bits of it that could differ if the secret bits `s` of `a` and `t`
// of `b` did. Values matter only in their public bits.
static std::pair<Word, Word> apply(const Step &step, Word a, Word s, Word b, Word t)
{
    const Word secret = s | t, all = secret ? ~Word(0) : 0;
    switch (step.op) {
    case Op::constant:
        return {step.constant, 0};
    case Op::copy:
        return {a, s};
    case Op::bit_and:
        return {a & b, secret & (a | s) & (b | t)};
    case Op::bit_or:
        return {a | b, secret & (~a | s) & (~b | t)};
    case Op::bit_xor:
        return {a ^ b, secret};
    case Op::add: // a carry is secret where the least and the greatest sum differ
        return {a + b, secret | (((a & ~s) + (b & ~t)) ^ ((a | s) + (b | t)))};
    case Op::subtract:
        return {a - b, secret | (((a & ~s) - (b | t)) ^ ((a | s) - (b & ~t)))};
    case Op::multiply:
        return {a * b, (a | s) && (b | t) ? secret | (0 - secret) : 0};
    case Op::equal:
        return {a == b, secret && !((a ^ b) & ~secret)};
    case Op::less:
        return {a < b, ((a & ~s) < (b | t)) != ((a | s) < (b & ~t))};
    case Op::shift_left:
    case Op::shift_right:
    case Op::shift_signed:
    case Op::rotate:
        return {shifted(step.op, a, b, step.bits), t ? all : shifted(step.op, s, b, step.bits)};
    default:
        return {0, all};
    }
}

// Return whether a slot is a flag that the instruction leaves alone because it is in an IT block.
bool Tracker::is_preserved_flag(std::uint8_t slot) const
{
    return in_it_ && flow_->flags_outside_it && slot >= first_flag && slot < address_slot;
}

// Propagate taint through the steps of the current instruction, and report what they leak.
void Tracker::run(const MachineView &machine)
{
    Word origins = 0;
    for (const std::uint8_t slot : flow_->inputs) {
        origins |= slots_[slot].origins;
    }
    if (!origins) {
        for (const std::uint8_t slot : flow_->outputs) {
            slots_[slot] = is_preserved_flag(slot) ? slots_[slot] : Taint{};
        }
        return;
    }
    origins_read |= reporting ? origins : 0;
    for (const std::uint8_t slot : flow_->inputs) {
        values_[slot] = slot < first_flag ? machine.word_of(slot) : 0;
    }
    for (const Step &step : flow_->steps) {
        const Word mask = ones(step.bits);
        const Taint a = taint_of(slots_[step.a].bits & mask, slots_[step.a].origins);
        const Taint b = taint_of(slots_[step.b].bits & mask, slots_[step.b].origins);
        if (step.op == Op::report) {
            report(machine, Leak(step.constant), false, a.origins);
        } else if (!is_preserved_flag(step.to)) {
            const auto [value, bits] =
                apply(step, values_[step.a] & mask, a.bits, values_[step.b] & mask, b.bits);
            values_[step.to] = value & mask;
            slots_[step.to] = taint_of(bits & mask, a.origins | b.origins);
        }
    }
}

// Under a secret condition, all that the instruction may write is secret, whether or not it ran.
void Tracker::taint_outputs()
{
    auto taint_slot = [this](std::uint8_t slot) {
        slots_[slot] = {~Word(0), slots_[slot].origins | condition_origins_};
    };
    for (const std::uint8_t slot : flow_->outputs) {
        if (!is_preserved_flag(slot)) {
            taint_slot(slot);
        }
    }
    if (flow_->move == Move::load) {
        std::for_each(flow_->words.begin(), flow_->words.end(), taint_slot);
    }
}

void Tracker::enter(const MachineView &machine, std::uint32_t pc, const Flow &flow, bool in_it,
                    bool opens_it, bool runs)
{
    flow_ = &flow;
    pc_ = pc;
    in_it_ = in_it;
    bytes_.clear();
    condition_origins_ = 0;
    if (opens_it) {
        it_condition_ = &flow.condition;
    } else {
        for (const std::uint8_t flag : in_it ? *it_condition_ : flow.condition) {
            condition_origins_ |= slots_[flag].origins;
        }
    }
    report(machine, flow.if_conditional, true, condition_origins_);
    if (runs) {
        run(machine);
        return;
    }
    if (condition_origins_) {
        // It was skipped on a secret condition. With another secret it runs, so report its leaks.
        const auto before = slots_;
        run(machine);
        for (const std::uint8_t slot : flow.outputs) {
            slots_[slot].origins |= before[slot].origins;
        }
        taint_outputs();
    }
    flow_ = nullptr;
}

void Tracker::access(std::uint32_t address, unsigned size)
{
    for (unsigned i = 0; i < size; i++) {
        bytes_.push_back(address + i);
    }
}

void Tracker::load(const MachineView &machine)
{
    const std::size_t count = flow_->words.size();
    const std::size_t each = flow_->interleaves ? bytes_.size() : bytes_.size() / count;
    for (std::size_t i = 0; i < count; i++) {
        Taint word;
        for (std::size_t k = 0; k < each; k++) {
            const Taint byte = memory_.get(bytes_[flow_->interleaves ? k : i * each + k]);
            word = {word.bits | byte.bits << (8 * k % 64), word.origins | byte.origins};
        }
        origins_read |= reporting ? word.origins : 0;
        if (flow_->extends_sign) {
            word.bits = shifted(Op::shift_signed, word.bits, 0, unsigned(8 * each));
        }
        // A value that is loaded from a secret address is secret too.
        Taint &to = slots_[flow_->words[i]];
        const Word others = slots_[address_slot].origins | (flow_->merges ? to.origins : 0);
        const bool whole = others || (flow_->interleaves && word.bits);
        to = {whole ? ~Word(0) : word.bits, word.origins | others};
        if (flow_->words[i] == target_slot) {
            report(machine, Leak::branch, false, to.origins);
        }
    }
}

void Tracker::store()
{
    Word others = slots_[address_slot].origins | condition_origins_;
    for (const std::uint8_t slot : flow_->words) {
        others |= flow_->interleaves ? slots_[slot].origins : 0;
        origins_read |= reporting ? slots_[slot].origins : 0;
    }
    const std::size_t each = std::max<std::size_t>(bytes_.size() / flow_->words.size(), 1);
    for (std::size_t k = 0; k < bytes_.size(); k++) {
        const Taint word = slots_[flow_->words[k / each % flow_->words.size()]];
        memory_.set(bytes_[k], others ? 0xff : std::uint8_t(word.bits >> 8 * (k % each)),
                    word.origins | others);
    }
}

void Tracker::leave(const MachineView &machine)
{
    if (!flow_) {
        return;
    }
    if (flow_->move == Move::load) {
        load(machine);
    } else if (flow_->move == Move::store) {
        store();
    }
    if (condition_origins_) {
        taint_outputs();
    }
    flow_ = nullptr;
}

} // namespace leakbench
