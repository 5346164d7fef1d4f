// Binds the lock-step engine to Python, for simulator/lockstep.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "convert.hpp"
#include "lockstep.hpp"

namespace leakbench
{
namespace
{

const Lanes *fastest_lanes()
{
#ifdef LB_HAS_AVX2
    if (__builtin_cpu_supports("avx2")) {
        return avx2_lanes;
    }
#endif
    return portable_lanes;
}

template <class T> std::vector<T> copied(const Array<const T> &array)
{
    return {array.data(), array.data() + array.size()};
}

LockStep::Calls calls_of(Frames &frames)
{
    return {frames.data(), frames.shape(1), frames.shape(0)};
}

void construct(LockStep *self, nb::handle core, nb::handle layout, nb::callable decode,
               nb::handle wiring, std::vector<std::uint64_t> initial_slots, bool portable)
{
    const Core described = to_core(core);
    const Lanes &lanes = (portable ? portable_lanes : fastest_lanes())[described.word == 8];
    new (self) LockStep(lanes, described, to_layout(layout), to_decoder(decode, described),
                        to_wiring_decoder(wiring, described), std::move(initial_slots));
}

void construct_sums(LaneSums *self, Array<const std::uint32_t> fetch,
                    Array<const std::uint32_t> bus, std::size_t first,
                    Array<const std::int16_t> noise, std::uint64_t seed, nb::handle mix)
{
    new (self) LaneSums(copied(fetch), copied(bus), first, copied(noise), seed, to_mix(mix));
}

// Write the calls' cycles to the first row of `counts`, and their instructions to the second.
bool time(LockStep &self, Frames frames, Array<std::int64_t, 2> counts)
{
    if (counts.shape(0) != 2 || counts.shape(1) != frames.shape(0)) {
        throw std::invalid_argument("each frame needs two counts");
    }
    nb::gil_scoped_release unlocked;
    return self.time(calls_of(frames), counts.data(), counts.data() + frames.shape(0));
}

bool record(LockStep &self, Frames frames, nb::handle segment)
{
    const Segment kept = to_segment(segment);
    nb::gil_scoped_release unlocked;
    return self.record(calls_of(frames), kept);
}

// Fill a recording with a segment of the traces of some lanes, until it has `samples` or all of
// them.
void copy_traces(const LockStep &self, Numbers lanes, nb::handle segment, std::size_t samples,
                 Recording &into)
{
    const Segment kept = to_segment(segment);
    nb::gil_scoped_release unlocked;
    into.clear();
    std::array<std::optional<std::size_t>, max_lanes> copied; // where each lane's trace already is
    for (std::size_t i = 0; i < lanes.size() && into.used() < samples; i++) {
        const std::size_t lane = std::size_t(lanes(i)) % max_lanes;
        copied[lane] ? into.repeat(*copied[lane]) : self.traces.copy(lane, kept, into);
        copied[lane] = i;
    }
}

void start_sums(LockStep &self, Frames frames, nb::handle segment, LaneSums &sums, Numbers traces,
                Array<const std::uint8_t> labels)
{
    if (traces.size() != frames.shape(0) || labels.size() != frames.shape(0)) {
        throw std::invalid_argument("each frame needs a number and a label");
    }
    const Segment kept = to_segment(segment);
    nb::gil_scoped_release unlocked;
    self.start_sums(calls_of(frames), kept, sums, traces.data(), labels.data());
}

bool observe(LockStep &self, Frames frames, Probes &probes, bool label, std::uint32_t first)
{
    nb::gil_scoped_release unlocked;
    return self.observe(calls_of(frames), probes, label, first);
}

void use_tiles(
    LaneSums &self,
    std::vector<std::tuple<unsigned, Array<std::int64_t, 3>, Array<std::uint64_t, 4>>> given)
{
    std::vector<Tile> tiles;
    for (auto &[channel, low, high] : given) {
        const std::size_t width = low.shape(2), powers = 2 + high.shape(1);
        if (low.size() != 4 * width || high.size() != 4 * (powers - 2) * width || powers > 6) {
            throw std::invalid_argument("a tile has the wrong shape");
        }
        tiles.push_back({channel, low.data(), high.data(), powers, width});
    }
    self.use(std::move(tiles));
}

// Return a getter that gives a copy of one array of the divergence.
template <class T> auto divergence(std::vector<T> Divergence::*member)
{
    return [member](const LaneSums &self) { return copy_of(self.divergence.*member); };
}

} // namespace

void bind_lockstep(nb::module_ &m)
{
    m.attr("LANES") = max_lanes;
    const auto unlocked = nb::call_guard<nb::gil_scoped_release>();

    nb::class_<LaneSums>(m, "LaneSums")
        .def("__init__", &construct_sums)
        .def("use", &use_tiles)
        .def_prop_ro("in_tiles", &LaneSums::in_tiles)
        .def_prop_ro("other_address", divergence(&Divergence::other_address))
        .def_prop_ro("first_address", divergence(&Divergence::first_address))
        .def_prop_ro("witness", divergence(&Divergence::witness));

    nb::class_<LockStep>(m, "LockStep")
        .def("__init__", &construct, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg())
        .def("observe", &observe)
        .def("time", &time)
        .def("record", &record)
        .def("copy_traces", &copy_traces)
        .def("start_sums", &start_sums)
        .def("resume", &LockStep::resume, unlocked)
        .def("finish", &LockStep::finish, unlocked)
        .def_prop_ro("ended", &LockStep::ended)
        .def_rw("max_instructions", &LockStep::max_instructions)
        .def_ro("stack_used", &LockStep::stack_used)
        .def_ro("refusal", &LockStep::refusal)
        .def_ro("refused_at", &LockStep::refused_at);
}

} // namespace leakbench
