// Binds the emulator to Python as the module _emulator, which simulator/emulator.py wraps.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "convert.hpp"
#include "machine.hpp"

using namespace leakbench;

namespace
{

void construct(Machine *self, const std::string &library, nb::handle core, nb::handle layout,
               nb::callable decode, nb::handle wiring)
{
    const Core described = to_core(core);
    new (self) Machine(library, described, to_layout(layout), to_decoder(decode, described),
                       to_wiring_decoder(wiring, described));
}

// Record a call for each frame, until all are done, one faults, or there are `samples` in all.
std::optional<Fault> record(Machine &self, Frames frames, Recording &into, nb::handle segment,
                            std::size_t samples, bool in_unicorn)
{
    CallOptions options;
    options.into = &into, options.segment = to_segment(segment), options.in_unicorn = in_unicorn;
    nb::gil_scoped_release unlocked;
    into.clear();
    for (std::size_t i = 0; i < frames.shape(0) && into.used() < samples; i++) {
        if (auto fault = self.call(frames.data() + i * frames.shape(1), options)) {
            return fault;
        }
    }
    return std::nullopt;
}

// Make a call for each frame until one faults, and write its digest, cycles and instructions to its
// row. A call gets either a digest or a time.
std::optional<Fault> tally(Machine &self, Frames frames, Array<std::uint64_t, 2> rows, bool whole,
                           bool digest, bool in_unicorn)
{
    CallOptions options;
    options.whole = whole, options.digest = digest, options.timed = !digest;
    options.in_unicorn = in_unicorn;
    nb::gil_scoped_release unlocked;
    for (std::size_t i = 0; i < frames.shape(0); i++) {
        if (auto fault = self.call(frames.data() + i * frames.shape(1), options)) {
            return fault;
        }
        rows(i, 0) = self.tally().digest;
        rows(i, 1) = self.tally().cycles;
        rows(i, 2) = self.tally().instructions;
    }
    return std::nullopt;
}

// Make calls of one class until one faults, and add their values and transitions to `probes`.
std::optional<Fault> observe(Machine &self, Frames frames, Probes &probes, bool label,
                             std::uint32_t first, bool in_unicorn)
{
    nb::gil_scoped_release unlocked;
    for (std::size_t i = 0; i < frames.shape(0); i++) {
        if (auto fault = self.observe(frames.data() + i * frames.shape(1), frames.shape(1), probes,
                                      label, first + std::uint32_t(i), in_unicorn)) {
            return fault;
        }
    }
    return std::nullopt;
}

// Make one call, and count its instructions. Return its fault, if any, and its tally.
std::pair<std::optional<Fault>, Tally> attempt(Machine &self, Frames frame, bool keep_static_data,
                                               Tracker *tracker, bool in_unicorn,
                                               std::uint64_t most, SymbolicTrace *symbolic)
{
    CallOptions options;
    options.max_instructions = most;
    options.whole = options.counted = true;
    options.tracker = tracker, options.symbolic = symbolic;
    options.keep_static_data = keep_static_data;
    options.in_unicorn = in_unicorn;
    nb::gil_scoped_release unlocked;
    auto fault = self.call(frame.data(), options);
    return {fault, self.tally()};
}

// Compute `power` for each trace of a recording, with the noise of that trace's number from sample
// `first` on.
void add_power(Recording &self, Array<const std::int16_t> noise, std::uint64_t seed, Numbers traces,
               std::size_t first, nb::handle given)
{
    const Mix mix = to_mix(given);
    nb::gil_scoped_release unlocked;
    std::uint16_t *power = self.power.data();
    for (std::size_t i = 0; i < self.traces(); i++) {
        std::uint16_t *own = power + self.starts[i];
        each_noise(first, self.starts[i + 1] - self.starts[i], noise.data(),
                   lb_random_start(seed, traces(i), LB_STREAM_NOISE),
                   [own](std::size_t s, std::int16_t drawn) { own[s] = std::uint16_t(drawn); });
    }
    const std::uint16_t *control = self.control.data(), *address = self.address.data(),
                        *data = self.data.data();
    auto convert = [&](auto code) {
        for (std::size_t s = 0, end = self.used(); s < end; s++) {
            power[s] = code(control[s], address[s], data[s], std::int16_t(power[s]));
        }
    };
    if (mix.is_usual()) {
        convert([](auto... parts) { return power_code(parts...); });
    } else {
        convert([mix](auto... parts) { return mix.code(parts...); });
    }
}

// Write the noise of each trace to `to`, where trace i begins at starts(i).
void draw_noise(Array<const std::int16_t> noise, std::uint64_t seed, Numbers traces, Numbers starts,
                Array<std::int16_t> to)
{
    nb::gil_scoped_release unlocked;
    for (std::size_t i = 0; i < traces.size(); i++) {
        std::int16_t *own = to.data() + starts(i);
        each_noise(0, starts(i + 1) - starts(i), noise.data(),
                   lb_random_start(seed, traces(i), LB_STREAM_NOISE),
                   [&](std::size_t s, std::int16_t drawn) { own[s] = drawn; });
    }
}

// Return a getter that gives a view of one channel of a recording.
template <class T> auto channel(std::vector<T> Recording::*member)
{
    return [member](Recording &self) {
        return nb::ndarray<nb::numpy, T>((self.*member).data(), {self.used()});
    };
}

// Return a getter that gives a copy of one array of a machine's probe.
template <class T> auto probed(std::vector<T> Probe::*member)
{
    return [member](const Machine &self) { return copy_of(self.probed().*member); };
}

} // namespace

NB_MODULE(_emulator, m)
{
    // The command line ends without collecting garbage, which nanobind would report as leaks.
    nb::set_leak_warnings(false);
    m.attr("CODES_PER_BIT") = codes_per_bit;
    m.attr("POWER_OFFSET") = power_offset;
    m.attr("WINDOW") = 1 << window_bits;

    m.def("draw_noise", &draw_noise);
    m.def("evaluate", [](int op, unsigned bits, unsigned word, std::uint64_t a, std::uint64_t b,
                         std::uint64_t c) { return evaluator(Op(op), bits, word)(a, b, c); });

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
        .def(nb::init<>())
        .def_ro("starts", &Recording::starts)
        .def_prop_ro("traces", &Recording::traces)
        .def_prop_ro("fetch", channel(&Recording::fetch))
        .def_prop_ro("bus", channel(&Recording::bus))
        .def_prop_ro("control", channel(&Recording::control))
        .def_prop_ro("address", channel(&Recording::address))
        .def_prop_ro("data", channel(&Recording::data))
        .def_prop_ro("power", channel(&Recording::power))
        .def("add_power", &add_power, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none() = nb::none());

    bind_trackers(m);

    nb::class_<Machine>(m, "Machine")
        .def("__init__", &construct, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none() = nb::none())
        .def("observe", &observe)
        .def("record", &record)
        .def("tally", &tally)
        .def("attempt", &attempt, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg().none() = nb::none())
        .def("changed_static_data", &Machine::changed_static_data)
        .def_prop_ro("followed", &Machine::followed)
        .def_prop_ro("longest_run", &Machine::longest_run)
        .def_prop_ro("samples", &Machine::samples)
        .def_prop_ro("initial_slots", &Machine::initial_slots)
        .def_prop_ro("unlifted", &Machine::unlifted)
        .def_prop_ro("stack_used", &Machine::stack_used)
        .def_prop_ro("prepare_stack_used", &Machine::prepare_stack_used)
        .def("probe", &Machine::probe, nb::arg(), nb::arg(), nb::arg() = 0)
        .def("levels", probed(&Probe::levels))
        .def("terms", probed(&Probe::terms))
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

    bind_probes(m);
    bind_lockstep(m);
}
