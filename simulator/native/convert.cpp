#include "convert.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace leakbench
{
namespace
{

using Registers = std::vector<std::uint8_t>;

std::uint8_t copy_registers(const Registers &from, std::uint8_t (&to)[max_ports])
{
    if (from.size() > max_ports) {
        throw std::length_error("it uses more registers at once than the model has ports");
    }
    std::copy(from.begin(), from.end(), to);
    return std::uint8_t(from.size());
}

std::vector<Beat> to_beats(nb::handle instruction)
{
    std::vector<Beat> beats;
    for (auto &[read, written] :
         field<std::vector<std::pair<Registers, Registers>>>(instruction, "beats")) {
        Beat &beat = beats.emplace_back();
        beat.reads = copy_registers(read, beat.read);
        beat.writes = copy_registers(written, beat.written);
    }
    return beats;
}

Timing to_timing(nb::handle t)
{
    const nb::object o = t.attr("operands");
    return {field<unsigned>(t, "cycles"),
            field<unsigned>(t, "delay"),
            field<unsigned>(t, "drain"),
            field<unsigned>(t, "taken"),
            field<unsigned>(t, "untaken"),
            field<bool>(t, "overlaps"),
            field<bool>(t, "selects"),
            {},
            field<Registers>(t, "late"),
            {Rule(field<int>(o, "rule")), field<Registers>(o, "registers"),
             field<unsigned>(o, "bits"), field<bool>(o, "signed")}};
}

// Return a record's `steps`, or throw if a slot or a size is out of range.
std::vector<Step> to_steps(nb::handle record, const Core &core)
{
    using Given = std::tuple<int, std::uint8_t, Slot, Slot, Slot, Slot, std::uint64_t>;
    std::vector<Step> steps;
    for (auto [op, bits, to, a, b, c, constant] : field<std::vector<Given>>(record, "steps")) {
        if (Op(op) > Op::observe || to < first_temporary || bits < 8 || bits > 8 * core.word ||
            bits & (bits - 1) || std::max({to, a, b, c}) >= max_slots) {
            throw std::invalid_argument("it names a register that the core lacks");
        }
        steps.push_back({Op(op), bits, to, a, b, c, constant, evaluator(Op(op), bits, core.word),
                         propagator(Op(op), bits, core.word)});
    }
    return steps;
}

// Throw unless every other slot of an instruction is in range. The lifters are not trusted to.
void validate(const Instruction &instruction, const Core &core)
{
    auto is_register = [&](std::size_t slot) { return slot < core.registers.size(); };
    bool valid = instruction.condition <= always && instruction.beats.size() <= max_beats &&
                 std::max(instruction.target.slot, instruction.taken.slot) < max_slots;
    for (const Write &write : instruction.writes) {
        valid &= (is_register(write.to) || (write.to >= first_flag && write.to < zero_slot)) &&
                 write.from.slot < max_slots;
    }
    for (const Beat &beat : instruction.beats) {
        valid &= std::all_of(beat.read, beat.read + beat.reads, is_register) &&
                 std::all_of(beat.written, beat.written + beat.writes, is_register);
    }
    if (!valid) {
        throw std::invalid_argument("it names a register that the core lacks");
    }
}

Instruction to_instruction(nb::handle i, const Core &core)
{
    using Byte = std::uint8_t;
    using Pair = std::pair<Slot, std::uint64_t>;
    Instruction made;
    made.size = field<Byte>(i, "size");
    made.it = field<Byte>(i, "it");
    made.condition = field<Byte>(i, "condition");
    made.alignment = field<Byte>(i, "alignment");
    made.thumb = field<bool>(i, "thumb");
    made.calls = field<bool>(i, "calls");
    made.unicorn_lacks = field<bool>(i, "unicorn_lacks");
    made.if_conditional = Leak(field<int>(i, "if_conditional"));
    made.beats = to_beats(i);
    made.timing = to_timing(i.attr("timing"));
    for (const Beat &beat : made.beats) {
        made.timing.needs.insert(made.timing.needs.end(), beat.read, beat.read + beat.reads);
    }
    const nb::object effect = i.attr("effect");
    made.exact = field<bool>(effect, "exact") && !made.beats.empty();
    made.inputs = field<std::vector<Slot>>(effect, "inputs");
    made.steps = to_steps(effect, core);
    for (auto [to, from] : field<std::vector<std::pair<Slot, Pair>>>(effect, "writes")) {
        made.writes.push_back({to, {from.first, from.second}});
    }
    if ((made.jumps = !effect.attr("jump").is_none())) {
        const auto [target, taken] = field<std::pair<Pair, Pair>>(effect, "jump");
        made.target = {target.first, target.second};
        made.taken = {taken.first, taken.second};
    }
    validate(made, core);
    return made;
}

Wiring to_wiring(nb::handle w, const Core &core)
{
    using Signals = std::vector<std::tuple<std::pair<Slot, std::uint64_t>, bool, std::uint32_t>>;
    using Tests = std::vector<std::tuple<std::uint32_t, int, int, int, unsigned, int>>;
    using Updates = std::vector<std::tuple<int, std::uint32_t, int>>;
    Wiring made{to_steps(w, core), {}, {}};
    bool valid = true;
    for (auto [source, after, number] : field<Signals>(w, "signals")) {
        made.signals.push_back({{source.first, source.second}, after, number});
        valid &= source.first < (after ? core.registers.size() : max_slots);
    }
    auto is_signal = [&](int index) { return std::size_t(index) < made.signals.size(); };
    for (nb::handle s : w.attr("stages")) {
        Wiring::Stage &stage = made.stages.emplace_back();
        stage.beat = field<std::size_t>(s, "beat"), stage.guard = field<int>(s, "guard");
        valid &= is_signal(stage.guard);
        for (auto [number, signal, old, wire, weight, term] : field<Tests>(s, "tests")) {
            stage.tests.push_back({number, signal, old, wire, weight, term});
            valid &= is_signal(signal) && (old == Wiring::none || is_signal(old));
        }
        for (auto [wire, form, signal] : field<Updates>(s, "updates")) {
            stage.updates.push_back({wire, form, signal});
            valid &= wire >= 0 && (signal == Wiring::none || is_signal(signal));
        }
    }
    if (!valid) {
        throw std::invalid_argument("its wiring names a signal that it lacks");
    }
    return made;
}

} // namespace

Core to_core(nb::handle c)
{
    std::vector<Register> registers;
    for (auto [number, shift] : field<std::vector<std::pair<int, unsigned>>>(c, "registers")) {
        registers.push_back({number, shift});
    }
    Core core{field<int>(c, "arch"),
              field<int>(c, "mode"),
              field<int>(c, "model"),
              field<unsigned>(c, "word"),
              std::move(registers),
              field<decltype(Core::setup)>(c, "setup"),
              field<int>(c, "program_counter"),
              field<int>(c, "status"),
              field<std::size_t>(c, "stack_pointer"),
              field<std::size_t>(c, "link"),
              field<std::size_t>(c, "first_argument"),
              field<std::uint32_t>(c, "code_bit"),
              field<std::uint32_t>(c, "trap"),
              field<bool>(c, "aligned_only")};
    if (core.registers.size() > max_registers) {
        throw std::length_error("too many registers");
    }
    return core;
}

Layout to_layout(nb::handle l)
{
    std::vector<Region> regions;
    for (nb::handle region : l.attr("regions")) {
        const auto bytes = field<nb::bytes>(region, "contents");
        const auto *first = static_cast<const std::uint8_t *>(bytes.data());
        regions.push_back({Use(field<int>(region, "use")),
                           field<std::uint32_t>(region, "start"),
                           {first, first + bytes.size()},
                           field<std::size_t>(region, "frame_offset")});
    }
    using Pairs = std::vector<std::pair<std::uint32_t, std::uint32_t>>;
    std::vector<Hook> hooks;
    for (nb::handle h : l.attr("hooks")) {
        hooks.push_back({field<std::uint32_t>(h, "entry"), field<std::uint32_t>(h, "address"),
                         field<bool>(h, "at_call"), field<unsigned>(h, "result_words"),
                         field<Pairs>(h, "ranges"),
                         h.attr("register").is_none() ? -1 : field<int>(h, "register"),
                         field<unsigned>(h, "stack_word")});
    }
    std::vector<RandomRegister> registers;
    for (const auto &[address, state] : field<Pairs>(l, "random_registers")) {
        registers.push_back({address, state});
    }
    return {std::move(regions),
            field<std::uint32_t>(l, "invoke"),
            field<std::uint32_t>(l, "table"),
            field<std::uint32_t>(l, "prepare"),
            field<std::uint32_t>(l, "declassify"),
            field<std::uint32_t>(l, "classify"),
            field<std::uint32_t>(l, "entry"),
            field<std::uint32_t>(l, "traced_function"),
            field<std::uint32_t>(l, "traced_call"),
            field<std::uint32_t>(l, "halt"),
            field<std::uint32_t>(l, "stack_limit"),
            field<std::uint64_t>(l, "max_instructions"),
            field<std::uint32_t>(l, "class_at"),
            std::move(hooks),
            std::move(registers),
            field<Pairs>(l, "transient")};
}

Segment to_segment(nb::handle s)
{
    const Segment segment{field<std::size_t>(s, "first"), field<std::size_t>(s, "end"),
                          field<std::size_t>(s, "most")};
    if (segment.first % 2 || segment.first >= segment.end || segment.end > segment.most) {
        throw std::invalid_argument(
            "a segment begins at an even sample, and lies within the limit");
    }
    return segment;
}

Mix to_mix(nb::handle m)
{
    return m.is_none()
               ? Mix()
               : Mix{field<int>(m, "control"), field<int>(m, "address"), field<int>(m, "data")};
}

WiringDecoder to_wiring_decoder(nb::handle wiring, const Core &core)
{
    if (wiring.is_none()) {
        return {};
    }
    return [wiring = nb::borrow(wiring), core](std::uint32_t address) {
        nb::gil_scoped_acquire locked;
        return to_wiring(wiring(address), core);
    };
}

Decoder to_decoder(nb::callable decode, const Core &core)
{
    return [decode, core](std::uint32_t address, bool thumb, std::uint8_t it) {
        nb::gil_scoped_acquire locked;
        return to_instruction(decode(address, thumb, it), core);
    };
}

} // namespace leakbench
