#include "mac.hpp"

#include <algorithm>

namespace mac
{

bool verify_early_exit(const Tag &expected, std::span<const std::uint8_t> given)
{
    return std::equal(expected.begin(), expected.end(), given.begin(), given.end(),
                      [](std::uint8_t a, std::uint8_t b) { return a == b; });
}

bool verify(const Tag &expected, std::span<const std::uint8_t> given)
{
    if (given.size() != expected.size()) {
        return false;
    }
    unsigned difference = 0;
    for (std::size_t i = 0; i < expected.size(); i++) {
        difference |= expected[i] ^ given[i];
    }
    return (difference - 1) >> 31;
}

} // namespace mac
