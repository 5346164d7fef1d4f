#include "taint.hpp"

#include <algorithm>

namespace leakbench
{

using Word = std::uint64_t;

constexpr std::size_t most_findings = 1 << 14;

void Tracker::start(const std::vector<Secret> &secrets, const CallStack &calls, const Core &core)
{
    std::fill_n(slots_.begin(), first_temporary, Taint{});
    calls_ = &calls;
    word_ones_ = ones(8 * core.word);
    stack_pointer_ = Slot(core.stack_pointer);
    reporting = false;
    for (const Secret &secret : secrets) {
        memory.fill(secret.start, secret.size, secret.origins);
    }
}

void Tracker::report(std::uint32_t pc, Leak leak, bool conditional, Word origins)
{
    if (reporting && leak != Leak::none) {
        // Past the limit, callers are dropped, so that no instruction is.
        auto callers =
            findings.size() < most_findings ? calls_->callers() : std::vector<std::uint32_t>{};
        findings[{pc, int(leak), conditional, std::move(callers)}] |= origins;
    }
}

} // namespace leakbench
