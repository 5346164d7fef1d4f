// Binds the power sums, the path comparison and time warping to Python, as views of NumPy arrays.
// The Python side owns all state and has checked shapes and labels.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "dispatch.hpp"
#include "paths.hpp"
#include "sums.hpp"
#include "warp.hpp"

namespace nb = nanobind;
using namespace leakbench;

namespace
{

template <class T, std::size_t Rank = 1>
using Array = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
using Starts = Array<const std::int64_t>;
using Labels = Array<const std::uint8_t>;
using Low = Array<std::int64_t, 2>;
using High = Array<std::uint64_t, 3>;
using Addresses = Array<const std::uint32_t>;

template <class T> Traces<T> view(Array<const T> &samples, Starts &starts, Labels &labels)
{
    return {samples.data(), starts.data(), labels.data(), labels.size()};
}

Sums view(Low &low, High &high)
{
    return {low.data(), reinterpret_cast<Wide *>(high.data()), 2 + high.shape(0), low.shape(1)};
}

template <class T>
void add(Array<const T> samples, Starts starts, Labels labels, std::uint8_t label, Low low,
         High high)
{
    const auto chosen = choose_add_powers<T>();
    nb::gil_scoped_release unlocked;
    chosen(view(samples, starts, labels), label, view(low, high));
}

void add_wide(High total, High more)
{
    for (std::size_t p = 0; p < more.shape(0); p++) {
        Wide *to = reinterpret_cast<Wide *>(total.data()) + p * total.shape(1);
        const Wide *from = reinterpret_cast<Wide *>(more.data()) + p * more.shape(1);
        for (std::size_t s = 0; s < more.shape(1); s++) {
            to[s] += from[s];
        }
    }
}

// Add 1, x and x^2 of each sample to the sums of its trace's class and its site.
void add_by_site(Array<const std::uint16_t> samples, Starts starts, Labels labels, Starts sites,
                 Array<std::int64_t, 3> sums)
{
    nb::gil_scoped_release unlocked;
    const Traces<std::uint16_t> traces = view(samples, starts, labels);
    const std::size_t width = sums.shape(2);
    for (std::size_t i = 0; i < traces.count; i++) {
        std::int64_t *counts = sums.data() + traces.labels[i] * width;
        const std::int64_t *site = sites.data() + traces.starts[i];
        for (const std::uint16_t *x = traces.row(i), *end = x + traces.length(i); x != end; x++) {
            std::int64_t *cell = counts + *site++;
            cell[0]++;
            cell[2 * width] += *x;
            cell[4 * width] += std::int64_t(*x) * *x;
        }
    }
}

// Run `find_path`. An empty `path` asks for the scores alone.
void warp(Array<const float, 2> predicted, Array<const float, 2> observed, Array<const float> seen,
          Array<const float> outside, Array<const float> stalled, Array<const float, 2> costs,
          Starts low, Array<float> scores, Array<std::int64_t> path)
{
    const auto chosen = choose_find_path();
    nb::gil_scoped_release unlocked;
    chosen({predicted.shape(0), predicted.shape(1), observed.shape(1), costs.shape(1),
            scores.size(), predicted.data(), observed.data(), seen.data(), outside.data(),
            stalled.data(), costs.data(), nullptr, low.data()},
           scores.data(), path.size() ? path.data() : nullptr);
}

// Run it on a table of scores, in place of traces.
void warp_given(Array<const float, 2> given, Array<const float, 2> costs, Starts low,
                Array<float> scores, Array<std::int64_t> path)
{
    nb::gil_scoped_release unlocked;
    find_path({0, given.shape(0), 0, costs.shape(1), given.shape(1), nullptr, nullptr, nullptr,
               nullptr, nullptr, costs.data(), given.data(), low.data()},
              scores.data(), path.data());
}

} // namespace

NB_MODULE(_statistics, m)
{
    const auto exact = nb::arg().noconvert();
    m.def("add_signed", &add<std::int16_t>, exact, exact, exact, nb::arg(), exact, exact);
    m.def("add_unsigned", &add<std::uint16_t>, exact, exact, exact, nb::arg(), exact, exact);
    m.def("add_by_site", &add_by_site, exact, exact, exact, exact, exact);
    m.def("warp", &warp, exact, exact, exact, exact, exact, exact, exact, exact, exact);
    m.def("warp_given", &warp_given, exact, exact, exact, exact, exact);
    m.def("vectorised", &vectorised);
    m.def("add_wide", &add_wide, exact, exact);
    m.def("central_moments", [](Starts counts, Low low, High high, Array<double, 2> out) {
        nb::gil_scoped_release unlocked;
        central_moments(counts.data(), view(low, high), out.data());
    });
    m.def("float_moments",
          [](Array<const double> samples, Starts starts, Labels labels, std::uint8_t label,
             Array<const double> origin, Array<double, 2> out) {
              nb::gil_scoped_release unlocked;
              float_moments(view(samples, starts, labels), label, origin.data(), out.shape(0),
                            out.shape(1), out.data());
          });

    nb::class_<PathComparer>(m, "PathComparer")
        .def(nb::init<>())
        .def("extend",
             [](PathComparer &self, Addresses fetch, Addresses bus) {
                 return self.extend(fetch.data(), bus.data(), fetch.size());
             })
        .def("locate",
             [](const PathComparer &self, Addresses fetch, Starts starts,
                Array<std::int64_t> sites) {
                 nb::gil_scoped_release unlocked;
                 for (std::size_t i = 0; i + 1 < starts.size(); i++) {
                     self.locate(fetch.data() + starts(i), starts(i + 1) - starts(i),
                                 sites.data() + starts(i));
                 }
             })
        .def("add", [](const PathComparer &self, Addresses fetch, Addresses bus, Starts starts,
                       Labels labels, Starts numbers, Array<std::int32_t, 3> counts,
                       Array<std::int64_t> witness, Array<std::int64_t> sites) {
            nb::gil_scoped_release unlocked;
            self.add(view(fetch, starts, labels), bus.data(), numbers.data(), counts.data(),
                     witness.data(), sites.size() ? sites.data() : nullptr);
        });
}
