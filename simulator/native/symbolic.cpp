// Makes the terms and observations of a symbolic trace from the steps of instructions.
#include "symbolic.hpp"

#include "lb_random.h"

namespace leakbench
{

constexpr std::size_t most_terms = 4 << 20, most_observations = 2 << 20, most_sites = 1 << 16;
constexpr std::uint32_t most_watched = 1 << 16; // observations of constants, at one site

void SymbolicTrace::start(const MachineView &machine, const Core &core, const Layout &layout,
                          Shadow &secrets, Footprint &footprint, std::uint64_t public_hash)
{
    machine_ = &machine, layout_ = &layout, secrets_ = &secrets, footprint_ = &footprint;
    word_ = core.word, ones_ = ~std::uint64_t(0) >> (64 - 8 * word_);
    stack_pointer_ = Slot(core.stack_pointer);
    slots_ = {};
    terms.clear(), observations.clear(), sites.clear();
    pages_.clear(), constants_.clear(), site_numbers_.clear(), times_watched_.clear();
    cut_short = marks_vary = false;
    constant(0);
    path_hash_ = entries_ = 0, public_hash_ = public_hash;
    for (const auto &[first, size] : public_inputs) {
        const Window &window = machine.window_at(first);
        for (std::uint32_t k = 0; k < size; k++) {
            public_hash_ = lb_mix(public_hash_ ^ window.bytes[first - window.start + k]);
        }
    }
    inputs_hash = public_hash_;
}

std::uint32_t SymbolicTrace::add(Term term)
{
    cut_short |= terms.size() >= most_terms;
    terms.push_back(term);
    return std::uint32_t(terms.size() - 1);
}

std::uint32_t SymbolicTrace::constant(std::uint64_t value)
{
    const auto [found, is_new] = constants_.try_emplace(value);
    return is_new ? found->second = add({value, 0, 0, 0, constant_leaf, 0, 0, 0}) : found->second;
}

std::uint32_t SymbolicTrace::term_of(const Symbol &symbol)
{
    return symbol.unknown ? symbol.term : constant(symbol.value);
}

// Return a term whose value is not computed. Calls with one path so far give it one `number`.
std::uint32_t SymbolicTrace::fresh(std::uint8_t op, std::uint8_t origins, std::uint32_t a,
                                   std::uint32_t b)
{
    return add({path_hash_ = lb_mix(path_hash_), a, b, 0, op, 0, origins, 0});
}

// Return the result of a step, but for its value.
SymbolicTrace::Symbol SymbolicTrace::apply(const Step &step, const Symbol &a, const Symbol &b,
                                           const Symbol &c)
{
    const std::uint8_t origins = a.origins | b.origins | c.origins;
    const std::uint64_t unknown =
        origins ? step.propagate(a.value, b.value, c.value, a.unknown, b.unknown, c.unknown) : 0;
    if (!unknown) {
        return {};
    }
    const std::uint32_t first = term_of(a), second = term_of(b), third = term_of(c);
    const std::uint64_t number = step.op == Op::mix ? path_hash_ = lb_mix(path_hash_) : 0;
    return {0, unknown, add({number, first, second, third, std::uint8_t(step.op), step.bits, 0, 0}),
            origins};
}

// Return the result of an operation on whole words.
SymbolicTrace::Symbol SymbolicTrace::apply(Op op, const Symbol &a, const Symbol &b, const Symbol &c)
{
    const auto bits = std::uint8_t(8 * word_);
    Symbol result = apply({op, bits, 0, 0, 0, 0, 0, nullptr, propagator(op, bits, word_)}, a, b, c);
    result.value = evaluator(op, bits, word_)(a.value, b.value, c.value);
    return result;
}

// Return a result of an instruction that only Unicorn computes, as an unknown function of all that
// the instruction reads.
SymbolicTrace::Symbol SymbolicTrace::opaque(const Symbol &result,
                                            const std::vector<Symbol> &operands)
{
    Symbol made = {result.value, result.unknown, 0, 0};
    for (const Symbol &operand : operands) {
        if (result.unknown && operand.unknown) {
            made.term = fresh(std::uint8_t(Op::mix), 0, made.term, operand.term);
            made.origins |= operand.origins;
        }
    }
    return made;
}

void SymbolicTrace::observe(std::uint8_t roles, const Symbol &symbol, Leak leak, bool conditional)
{
    if (cut_short || !(symbol.unknown || (is_watched_ && roles & reveals))) {
        return;
    }
    Site site = {pc_, int(leak), conditional, machine_->callers()};
    const auto [found, is_new] = site_numbers_.try_emplace(site, std::uint16_t(sites.size()));
    if (is_new) {
        sites.push_back(std::move(site));
        times_watched_.push_back(0);
    }
    if (!symbol.unknown) {
        roles = reveals;
        if (++times_watched_[found->second] > most_watched && !has_variables) {
            return;
        }
    } else if (roles & steers) {
        path_hash_ = lb_mix(lb_mix(path_hash_ ^ pc_) ^ symbol.value);
    }
    observations.push_back(
        {symbol.value, public_hash_, symbol.term, found->second, roles, symbol.origins});
    cut_short |= observations.size() >= most_observations || sites.size() >= most_sites;
}

// Observe the condition of an instruction, and return whether it steers. If it does not, the
// instruction only chooses between two values of each register.
bool SymbolicTrace::follow_condition(const Instruction &instruction, const Symbol &holds)
{
    const auto &[steps, writes] = std::tie(instruction.steps, instruction.writes);
    const bool moves_stack = std::any_of(writes.begin(), writes.end(), [&](const Write &write) {
        return write.to == stack_pointer_;
    });
    const bool decides = instruction.jumps || moves_stack ||
                         std::any_of(steps.begin(), steps.end(),
                                     [](const Step &step) { return step.op >= Op::load; });
    const std::uint8_t roles = reveals | (decides ? steers : 0);
    if (instruction.if_conditional != Leak::none) {
        observe(roles, holds, instruction.if_conditional, true);
    }
    if (moves_stack && instruction.if_conditional != Leak::branch) {
        observe(roles, holds, Leak::branch, true);
    }
    return decides;
}

void SymbolicTrace::follow(std::uint32_t pc, const Instruction &instruction,
                           const std::uint64_t *values, bool runs)
{
    pc_ = pc, is_watched_ = !watched.empty() && watched.count(pc);
    if (cut_short || !(has_variables || is_watched_)) {
        return;
    }
    auto read = [&](Slot slot, std::uint64_t constant = 0) {
        Symbol symbol = slots_[slot];
        symbol.value = values[slot] | constant;
        return symbol;
    };
    auto source = [&](const Source &from) { return read(from.slot, from.constant); };
    Symbol holds = {ones_};
    if (instruction.condition != always) {
        holds = apply(Op::equal, read(instruction.tested()), 0);
        holds = instruction.condition % 2 ? holds : apply(Op::bit_xor, holds, ones_);
        holds.value = runs ? ones_ : 0;
        holds = follow_condition(instruction, holds) ? Symbol{holds.value} : holds;
    }
    if (!holds.value && !holds.unknown) {
        return;
    }
    std::vector<Symbol> operands;
    for (std::size_t i = 0; !instruction.exact && i < instruction.inputs.size(); i++) {
        operands.push_back(read(instruction.inputs[i]));
    }
    for (const Step &step : instruction.steps) {
        const Symbol a = read(step.a), b = read(step.b, step.constant);
        if (step.op < Op::load) {
            slots_[step.to] = apply(step, a, b, read(step.c));
        } else if (step.op == Op::observe) {
            observe(reveals, a, Leak(step.constant));
        } else if (step.op == Op::store) {
            observe(reveals | steers, a, Leak::address);
            store(std::uint32_t(a.value), step.bits / 8,
                  instruction.exact ? b : opaque(b, operands));
        } else {
            slots_[step.to] = load_at(a, step.bits / 8, instruction.alignment, values[step.to]);
            if (!instruction.exact) {
                operands.push_back(slots_[step.to]);
            }
        }
    }
    if (instruction.jumps) { // it reveals its target, or zero if it is not taken
        const Symbol untaken = apply(Op::equal, source(instruction.taken), 0);
        observe(reveals | steers, apply(Op::select, {}, source(instruction.target), untaken),
                Leak::branch);
    }
    for (const Write &write : instruction.writes) {
        Symbol result = source(write.from);
        if (holds.unknown && !instruction.exact) {
            operands.insert(operands.end(), {holds, read(write.to)});
            result.unknown = ones_;
        } else if (holds.unknown) {
            result = apply(Op::select, result, read(write.to), holds);
            result = write.to > greater_equal_bytes ? opaque({0, ones_}, {result, holds}) : result;
        }
        slots_[write.to] = instruction.exact ? result : opaque(result, operands);
    }
}

void SymbolicTrace::declassify_slot(Slot slot, std::uint64_t value)
{
    public_hash_ = lb_mix(public_hash_ ^ value);
    if (Symbol &symbol = slots_[slot]; symbol.origins & from_secret) {
        observe(declassifies, symbol);
        symbol.origins = from_declassified;
    }
}

std::vector<std::uint32_t> SymbolicTrace::cone(std::vector<std::uint32_t> roots) const
{
    std::vector<bool> seen(terms.size());
    std::vector<std::uint32_t> found;
    while (!roots.empty()) {
        const std::uint32_t number = roots.back();
        const Term &term = terms.at(number);
        roots.pop_back();
        if (!seen[number]) {
            seen[number] = true;
            found.push_back(number);
            roots.insert(roots.end(), {term.a, term.b, term.c});
        }
    }
    std::sort(found.begin(), found.end());
    return found;
}

} // namespace leakbench
