// Binds the emulator to Python as the module _emulator, which simulator/emulator.py wraps.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "convert.hpp"

using namespace leakbench;

namespace
{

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
              field<int>(c, "stack_pointer"),
              field<int>(c, "link"),
              field<int>(c, "first_argument"),
              field<int>(c, "status"),
              field<std::uint32_t>(c, "code_bit"),
              field<std::uint32_t>(c, "trap"),
              field<bool>(c, "aligned_only")};
    if (core.registers.size() > max_registers) {
        throw std::length_error("too many registers");
    }
    return core;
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

Flow to_flow(nb::handle f)
{
    using Byte = std::uint8_t;
    Flow flow{{},
              Move(field<int>(f, "move")),
              field<Registers>(f, "words"),
              field<bool>(f, "extends_sign"),
              field<bool>(f, "interleaves"),
              field<bool>(f, "merges"),
              field<Registers>(f, "condition"),
              Leak(field<int>(f, "if_conditional")),
              field<bool>(f, "flags_outside_it"),
              {},
              {}};
    for (auto [op, to, a, b, bits, constant] :
         field<std::vector<std::tuple<int, Byte, Byte, Byte, Byte, std::uint64_t>>>(f, "steps")) {
        flow.steps.push_back({Op(op), to, a, b, bits, constant});
    }
    flow.index();
    return flow;
}

using Secrets = std::vector<std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>>;

void construct_tracker(Tracker *self, const Secrets &before_prepare, const Secrets &before_call,
                       std::uint64_t marked_origin)
{
    new (self) Tracker;
    for (auto [start, size, origins] : before_prepare) {
        self->before_prepare.push_back({start, size, origins});
    }
    for (auto [start, size, origins] : before_call) {
        self->before_call.push_back({start, size, origins});
    }
    self->marked_origin = marked_origin;
}

Instruction to_instruction(nb::handle i)
{
    Instruction instruction{field<std::uint8_t>(i, "size"),
                            field<std::uint8_t>(i, "it_length"),
                            field<std::uint8_t>(i, "condition"),
                            field<std::uint8_t>(i, "alignment"),
                            field<bool>(i, "calls"),
                            to_beats(i),
                            to_timing(i.attr("timing")),
                            to_flow(i.attr("flow"))};
    Registers &needs = instruction.timing.needs;
    for (const Beat &beat : instruction.beats) {
        needs.insert(needs.end(), beat.read, beat.read + beat.reads);
    }
    return instruction;
}

void construct(Machine *self, const std::string &library, nb::handle core, nb::handle layout,
               nb::callable decode)
{
    new (self) Machine(library, to_core(core), to_layout(layout),
                       [decode](std::uint32_t address, bool thumb) {
                           nb::gil_scoped_acquire locked;
                           return to_instruction(decode(address, thumb));
                       });
}

// Record a call for each frame, until all are done, one faults, or another may not fit.
std::optional<Fault> record(Machine &self, Frames frames, Recording &into)
{
    nb::gil_scoped_release unlocked;
    into.used = 0;
    into.starts.resize(1);
    for (std::size_t i = 0; i < frames.shape(0) && into.capacity - into.used >= self.max_samples();
         i++) {
        if (auto fault = self.call(frames.data() + i * frames.shape(1), {&into})) {
            return fault;
        }
    }
    return std::nullopt;
}

// Make a call for each frame until one faults, and write its digest, cycles and instructions to its
// row. An audited call is not timed.
std::optional<Fault> tally(Machine &self, Frames frames, Array<std::uint64_t, 2> rows, bool whole,
                           bool audit)
{
    nb::gil_scoped_release unlocked;
    for (std::size_t i = 0; i < frames.shape(0); i++) {
        if (auto fault =
                self.call(frames.data() + i * frames.shape(1), {nullptr, whole, audit, !audit})) {
            return fault;
        }
        rows(i, 0) = self.tally().digest;
        rows(i, 1) = self.tally().cycles;
        rows(i, 2) = self.tally().instructions;
    }
    return std::nullopt;
}

// Make one timed call. Return its fault, if any, and its tally.
std::pair<std::optional<Fault>, Tally> attempt(Machine &self, Frames frame, bool keep_static_data,
                                               Tracker *tracker)
{
    nb::gil_scoped_release unlocked;
    auto fault = self.call(frame.data(),
                           {nullptr, true, tracker != nullptr, true, tracker, keep_static_data});
    return {fault, self.tally()};
}

// Compute `power` for each trace of a recording, with the noise of that trace's number.
void add_power(Recording &self, Array<const std::int16_t> noise, std::uint64_t seed, Numbers traces)
{
    nb::gil_scoped_release unlocked;
    for (std::size_t i = 0; i + 1 < self.starts.size(); i++) {
        const std::int64_t s = self.starts[i];
        mix_power(&self.control[s], &self.address[s], &self.data[s], self.starts[i + 1] - s,
                  noise.data(), lb_random_start(seed, traces(i), LB_STREAM_NOISE), &self.power[s]);
    }
}

// Write the noise of each trace to `to`, where trace i begins at starts(i).
void draw_noise(Array<const std::int16_t> noise, std::uint64_t seed, Numbers traces, Numbers starts,
                Array<std::int16_t> to)
{
    nb::gil_scoped_release unlocked;
    for (std::size_t i = 0; i < traces.size(); i++) {
        std::int16_t *own = to.data() + starts(i);
        each_noise(starts(i + 1) - starts(i), noise.data(),
                   lb_random_start(seed, traces(i), LB_STREAM_NOISE),
                   [&](std::size_t s, std::int16_t drawn) { own[s] = drawn; });
    }
}

// Return a getter that gives a view of one channel of a recording.
template <class T> auto channel(std::unique_ptr<T[]> Recording::*member)
{
    return [member](Recording &self) {
        return nb::ndarray<nb::numpy, T>((self.*member).get(), {self.used});
    };
}

// Return a getter that gives a copy of one array of a machine's probe.
template <class T> auto probed(std::vector<T> Probe::*member)
{
    return [member](const Machine &self) {
        const std::vector<T> &values = self.probed().*member;
        return nb::ndarray<nb::numpy, const T>(values.data(), {values.size()})
            .cast(nb::rv_policy::copy);
    };
}

} // namespace

NB_MODULE(_emulator, m)
{
    // The command line ends without collecting garbage, which nanobind would report as leaks.
    nb::set_leak_warnings(false);
    m.attr("CODES_PER_BIT") = codes_per_bit;
    m.attr("WINDOW") = 1 << window_bits;

    m.def("draw_noise", &draw_noise);

    nb::class_<Fault>(m, "Fault")
        .def_ro("kind", &Fault::kind)
        .def_ro("pc", &Fault::pc)
        .def_ro("callers", &Fault::callers)
        .def_ro("preparing", &Fault::preparing)
        .def_ro("number", &Fault::number)
        .def_ro("message", &Fault::message);

    nb::class_<Tally>(m, "Tally")
        .def_ro("instructions", &Tally::instructions)
        .def_ro("new_instructions", &Tally::new_instructions)
        .def_ro("preparing", &Tally::preparing);

    nb::class_<Recording>(m, "Recording")
        .def(nb::init<std::size_t>())
        .def_ro("starts", &Recording::starts)
        .def_prop_ro("fetch", channel(&Recording::fetch))
        .def_prop_ro("bus", channel(&Recording::bus))
        .def_prop_ro("control", channel(&Recording::control))
        .def_prop_ro("address", channel(&Recording::address))
        .def_prop_ro("data", channel(&Recording::data))
        .def_prop_ro("power", channel(&Recording::power))
        .def("add_power", &add_power);

    nb::class_<Tracker>(m, "Tracker")
        .def("__init__", &construct_tracker)
        .def_prop_ro("findings",
                     [](const Tracker &self) {
                         return std::vector<std::pair<Site, std::uint64_t>>(self.findings.begin(),
                                                                            self.findings.end());
                     })
        .def("secret_bits", &Tracker::secret_bits)
        .def_ro("declassified", &Tracker::declassified)
        .def_ro("origins_read", &Tracker::origins_read);

    nb::class_<Machine>(m, "Machine")
        .def("__init__", &construct)
        .def("record", &record)
        .def("tally", &tally)
        .def("attempt", &attempt, nb::arg(), nb::arg(), nb::arg().none())
        .def("changed_static_data", &Machine::changed_static_data)
        .def_prop_ro("followed", &Machine::followed)
        .def_prop_ro("stack_used", &Machine::stack_used)
        .def_prop_ro("prepare_stack_used", &Machine::prepare_stack_used)
        .def("probe", &Machine::probe)
        .def("levels", probed(&Probe::levels))
        .def("fetched", probed(&Probe::fetch))
        .def("attach",
             [](Machine &self, decltype(Peripherals::read) read,
                decltype(Peripherals::write) write) {
                 self.attach({std::move(read), std::move(write)});
             })
        .def("boot", &Machine::boot)
        .def("resume", &Machine::resume)
        .def("pause", &Machine::pause)
        .def_prop_ro("cycles", &Machine::cycles);

    bind_lockstep(m);
}
