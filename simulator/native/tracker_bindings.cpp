// Binds the taint tracker and the symbolic trace to Python.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unordered_set.h>
#include <nanobind/stl/vector.h>

#include "convert.hpp"
#include "taint.hpp"

namespace leakbench
{
namespace
{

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

template <class T> nb::bytes bytes_of(const std::vector<T> &items)
{
    return nb::bytes(items.data(), items.size() * sizeof(T));
}

// Return the numbers of the terms in the cone of some roots, and those terms.
std::pair<nb::bytes, nb::bytes> cone(const SymbolicTrace &self, std::vector<std::uint32_t> roots)
{
    const std::vector<std::uint32_t> numbers = self.cone(std::move(roots));
    std::vector<Term> terms;
    for (const std::uint32_t number : numbers) {
        terms.push_back(self.terms[number]);
    }
    return {bytes_of(numbers), bytes_of(terms)};
}

} // namespace

void bind_trackers(nb::module_ &m)
{
    nb::class_<SymbolicTrace>(m, "SymbolicTrace")
        .def(nb::init<>())
        .def_rw("has_variables", &SymbolicTrace::has_variables)
        .def_rw("free_inputs", &SymbolicTrace::free_inputs)
        .def_rw("secret_inputs", &SymbolicTrace::secret_inputs)
        .def_rw("public_inputs", &SymbolicTrace::public_inputs)
        .def_rw("watched", &SymbolicTrace::watched)
        .def_prop_ro("observations",
                     [](const SymbolicTrace &self) { return bytes_of(self.observations); })
        .def_prop_ro("size", [](const SymbolicTrace &self) { return self.terms.size(); })
        .def_ro("sites", &SymbolicTrace::sites)
        .def_ro("inputs_hash", &SymbolicTrace::inputs_hash)
        .def_ro("cut_short", &SymbolicTrace::cut_short)
        .def_ro("marks_vary", &SymbolicTrace::marks_vary)
        .def("cone", &cone);

    nb::class_<Footprint>(m, "Footprint")
        .def(nb::init<>())
        .def_prop_ro("keeps_state", &Footprint::keeps_state)
        .def_prop_ro("reads_prepared", &Footprint::reads_prepared);

    nb::class_<Tracker>(m, "Tracker")
        .def("__init__", &construct_tracker)
        .def_prop_ro("findings",
                     [](const Tracker &self) {
                         return std::vector<std::pair<Site, std::uint64_t>>(self.findings.begin(),
                                                                            self.findings.end());
                     })
        .def("secret_bits",
             [](Tracker &self, std::uint32_t address) { return self.memory.get<1>(address).bits; })
        .def_rw("footprint", &Tracker::footprint)
        .def_rw("declassified_origin", &Tracker::declassified_origin)
        .def_rw("prepared_origin", &Tracker::prepared_origin)
        .def_ro("prepare_steering", &Tracker::prepare_steering)
        .def_ro("declassified", &Tracker::declassified)
        .def_ro("declassified_secrets", &Tracker::declassified_secrets)
        .def_ro("marks_vary", &Tracker::marks_vary)
        .def_ro("hooks_applied", &Tracker::hooks_applied)
        .def_ro("origins_read", &Tracker::origins_read);
}

} // namespace leakbench
