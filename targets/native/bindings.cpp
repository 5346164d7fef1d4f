// Draws the classes and the arguments of calls for targets/inputs.py, as the host harness does.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

#include "lb_plan.h"

namespace nb = nanobind;

template <class T, std::size_t Rank = 1>
using Array = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
using Numbers = Array<const std::int64_t>;

NB_MODULE(_inputs, m)
{
    m.def("classes", [](std::uint64_t seed, Numbers traces, Array<std::uint8_t> labels) {
        for (std::size_t i = 0; i < traces.size(); i++) {
            labels(i) = std::uint8_t(lb_class(seed, traces(i)));
        }
    });
    m.def("draw", [](Array<const std::uint64_t> plan, Numbers traces, Numbers reference_calls,
                     Array<std::uint8_t, 2> frames) {
        nb::gil_scoped_release unlocked;
        for (std::size_t i = 0; i < traces.size(); i++) {
            lb_draw(reinterpret_cast<const lb_plan *>(plan.data()), traces(i), reference_calls(i),
                    frames.data() + i * frames.shape(1));
        }
    });
}
