// Two ways to compare an authentication tag. The first stops at the first byte that differs.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace mac
{

using Tag = std::array<std::uint8_t, 16>;

bool verify_early_exit(const Tag &expected, std::span<const std::uint8_t> given);
bool verify(const Tag &expected, std::span<const std::uint8_t> given);

} // namespace mac
