// Converts the dataclasses of the Python side to the structs of the native code.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "machine.hpp"

namespace nb = nanobind;

namespace leakbench
{

template <class T, std::size_t Rank = 1>
using Array = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
using Frames = Array<std::uint8_t, 2>;
using Numbers = Array<const std::int64_t>;
using Registers = std::vector<std::uint8_t>;

template <class T> T field(nb::handle record, const char *name)
{
    return nb::cast<T>(record.attr(name));
}

inline Layout to_layout(nb::handle l)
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
            field<std::size_t>(l, "max_samples"),
            field<std::uint64_t>(l, "max_instructions")};
}

inline std::uint8_t copy_registers(const Registers &from, std::uint8_t (&to)[max_ports])
{
    if (from.size() > max_ports) {
        throw std::length_error("it uses more registers at once than the model has ports");
    }
    std::copy(from.begin(), from.end(), to);
    return std::uint8_t(from.size());
}

inline std::vector<Beat> to_beats(nb::handle instruction)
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

void bind_lockstep(nb::module_ &);

} // namespace leakbench
