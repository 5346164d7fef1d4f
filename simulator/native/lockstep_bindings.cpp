// Binds the lock-step engine to Python, for simulator/lockstep.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "convert.hpp"
#include "lockstep.hpp"

namespace leakbench
{
namespace
{

const Lanes &fastest_lanes()
{
#ifdef LB_HAS_AVX2
    if (__builtin_cpu_supports("avx2")) {
        return avx2_lanes;
    }
#endif
    return portable_lanes;
}

// Throw unless a step names every row that its opcode needs. The lifter is not trusted to.
void validate(const LaneStep &s)
{
    const bool to = s.to != no_row, a = s.a != no_row, b = s.b != no_row, c = s.c != no_row;
    const bool sized = s.constant == 1 || s.constant == 2 || s.constant == 4;
    bool valid = s.opcode <= std::uint8_t(Alu::select) && to && (a || Alu(s.opcode) == Alu::copy) &&
                 (c || Alu(s.opcode) != Alu::select);
    switch (Opcode(s.opcode)) {
    case Opcode::condition:
        valid = to;
        break;
    case Opcode::load:
        valid = to && a && sized;
        break;
    case Opcode::store:
        valid = a && b && sized;
        break;
    case Opcode::set:
    case Opcode::set_outside_it:
        valid = to && b;
        break;
    case Opcode::jump:
        valid = true;
        break;
    case Opcode::exchange:
        valid = b;
    }
    if (!valid) {
        throw std::invalid_argument("a step lacks a row");
    }
}

Lifted to_lifted(nb::handle l)
{
    using Byte = std::uint8_t;
    Lifted lifted{
        field<Byte>(l, "size"), field<Byte>(l, "alignment"), field<Byte>(l, "it"), to_beats(l), {}};
    for (auto [opcode, to, a, b, c, constant] :
         field<std::vector<std::tuple<Byte, Byte, Byte, Byte, Byte, Lane>>>(l, "steps")) {
        validate(lifted.steps.emplace_back(LaneStep{opcode, to, a, b, c, constant}));
    }
    auto known = [](Byte reg) { return reg < first_flag_row; };
    for (const Beat &beat : lifted.beats) {
        if (!std::all_of(beat.read, beat.read + beat.reads, known) ||
            !std::all_of(beat.written, beat.written + beat.writes, known)) {
            return {};
        }
    }
    return lifted;
}

template <class T> std::vector<T> copied(const Array<const T> &array)
{
    return {array.data(), array.data() + array.size()};
}

void construct(LockStep *self, nb::handle layout, bool aligned_only, nb::callable lift,
               Array<const std::uint32_t> fetch, Array<const std::uint32_t> bus,
               Array<const std::int16_t> noise, std::uint64_t seed, bool portable)
{
    auto lifter = [lift](std::uint32_t address) {
        nb::gil_scoped_acquire locked;
        return to_lifted(lift(address));
    };
    new (self) LockStep(portable ? portable_lanes : fastest_lanes(), to_layout(layout),
                        aligned_only, lifter, copied(fetch), copied(bus), copied(noise), seed);
}

void start(LockStep &self, Frames frames, Numbers traces, Array<const std::uint8_t> labels)
{
    if (traces.size() != frames.shape(0) || labels.size() != frames.shape(0)) {
        throw std::invalid_argument("each frame needs a number and a label");
    }
    self.start(frames.data(), frames.shape(1), frames.shape(0), traces.data(), labels.data());
}

std::size_t
sum(LockStep &self,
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
    nb::gil_scoped_release unlocked;
    return self.sum(tiles);
}

// Return a getter that gives a copy of one array of an engine's divergence.
template <class T> auto divergence_getter(std::vector<T> Divergence::*member)
{
    return [member](const LockStep &self) {
        const std::vector<T> &values = self.divergence.*member;
        return nb::ndarray<nb::numpy, const T>(values.data(), {values.size()})
            .cast(nb::rv_policy::copy);
    };
}

} // namespace

void bind_lockstep(nb::module_ &m)
{
    m.attr("LANES") = max_lanes;
    m.attr("VECTORS") = &fastest_lanes() == &portable_lanes ? "portable" : "avx2";

    nb::class_<LockStep>(m, "LockStep")
        .def("__init__", &construct)
        .def("start", &start)
        .def("sum", &sum)
        .def("record", &LockStep::record, nb::call_guard<nb::gil_scoped_release>())
        .def("finish", &LockStep::finish, nb::call_guard<nb::gil_scoped_release>())
        .def_prop_ro("ended", &LockStep::ended)
        .def_prop_ro("all_alive", &LockStep::all_alive)
        .def_prop_ro("alive", &LockStep::alive)
        .def_prop_ro("other_address", divergence_getter(&Divergence::other_address))
        .def_prop_ro("first_address", divergence_getter(&Divergence::first_address))
        .def_prop_ro("witness", divergence_getter(&Divergence::witness))
        .def_ro("stack_used", &LockStep::stack_used)
        .def_ro("drop_reason", &LockStep::drop_reason)
        .def_ro("drop_pc", &LockStep::drop_pc);
}

} // namespace leakbench
