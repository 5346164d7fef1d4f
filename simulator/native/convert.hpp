// Converts the dataclasses of the Python side to the structs of the native code.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "datapath.hpp"

namespace nb = nanobind;

namespace leakbench
{

template <class T, std::size_t Rank = 1>
using Array = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
using Frames = Array<std::uint8_t, 2>;
using Numbers = Array<const std::int64_t>;

template <class T> T field(nb::handle record, const char *name)
{
    return nb::cast<T>(record.attr(name));
}

Core to_core(nb::handle core);
Layout to_layout(nb::handle layout);
Segment to_segment(nb::handle segment);
Mix to_mix(nb::handle mix); // of None, the usual one
// Wrap a Python function that lifts instructions, so that it can be called without the GIL.
Decoder to_decoder(nb::callable decode, const Core &core);
// The same for a function that gives their wiring. For None, the result is empty.
WiringDecoder to_wiring_decoder(nb::handle wiring, const Core &core);

// Return a copy of a vector, as an array.
template <class T> nb::object copy_of(const std::vector<T> &values)
{
    return nb::ndarray<nb::numpy, const T>(values.data(), {values.size()})
        .cast(nb::rv_policy::copy);
}

void bind_lockstep(nb::module_ &);
void bind_probes(nb::module_ &);
void bind_trackers(nb::module_ &);

} // namespace leakbench
