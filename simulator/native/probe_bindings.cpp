// Binds the probes to Python, for simulator/probes.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/unordered_set.h>
#include <nanobind/stl/vector.h>

#include "convert.hpp"
#include "probes.hpp"

namespace leakbench
{
namespace
{

// probes.py reads these as records of NumPy.
static_assert(sizeof(ProbeScore) == 64 && sizeof(ProbeWords) == 48);

template <class T> nb::bytes bytes_of(const std::vector<T> &records)
{
    return nb::bytes(records.data(), records.size() * sizeof(T));
}

void construct(Probes *self, nb::handle c)
{
    ProbeChoice choice{field<std::uint64_t>(c, "part"),
                       field<std::uint64_t>(c, "parts"),
                       field<decltype(ProbeChoice::sites)>(c, "sites"),
                       field<bool>(c, "bit_pairs"),
                       field<bool>(c, "keep_words"),
                       field<std::size_t>(c, "window"),
                       field<decltype(ProbeChoice::paired)>(c, "paired"),
                       field<std::size_t>(c, "most_bytes")};
    if (choice.part >= choice.parts) {
        throw std::invalid_argument("there is no such part");
    }
    new (self) Probes(std::move(choice));
}

nb::bytes scores(const Probes &self)
{
    std::vector<ProbeScore> found;
    {
        nb::gil_scoped_release unlocked;
        found = self.scores();
    }
    return bytes_of(found);
}

} // namespace

void bind_probes(nb::module_ &m)
{
    m.attr("NO_PARTNER") = Observer::no_partner;
    nb::class_<Probes>(m, "Probes")
        .def("__init__", &construct)
        .def("scores", &scores)
        .def("words", [](const Probes &self) { return bytes_of(self.words); })
        .def("reached", [](const Probes &self) { return copy_of(self.reached()); })
        .def_prop_ro("is_full", &Probes::is_full);
}

} // namespace leakbench
