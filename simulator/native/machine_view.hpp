// Defines what a tracker and a symbolic trace may ask of the machine that they follow.
#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

namespace leakbench
{

// Identifies a finding: the instruction's address, its Leak, whether it leaks through its
// condition, and the calls that led there.
using Site = std::tuple<std::uint32_t, int, bool, std::vector<std::uint32_t>>;

// The memory that a machine has in one window.
struct Window {
    std::uint32_t start = 0, size = 0;
    std::uint8_t *bytes = nullptr;
    bool writable = false;

    bool holds(std::uint64_t address, unsigned count) const
    {
        return address - start < size && address - start + count <= size;
    }
};

class MachineView
{
public:
    virtual std::vector<std::uint32_t> callers() const = 0;
    virtual const Window &window_at(std::uint32_t address) const = 0;

protected:
    ~MachineView() = default;
};

} // namespace leakbench
