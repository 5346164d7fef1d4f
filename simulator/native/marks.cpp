// Makes bytes and results secret or public for a Machine's tracker: where the code asks for that,
// and where the manifest has a hook on a function.
#include "machine_step.hpp"

namespace leakbench
{

// Apply a call to classify or declassify to the tracker.
LB_COLD void Machine::mark_bytes()
{
    Tracker &tracker = *options_.tracker;
    auto argument = [this](int k) { return std::uint32_t(word_of(core_.first_argument + k)); };
    const Window &window = windows_[argument(0) >> window_bits];
    if (argument(1) && std::uint64_t(argument(0) - window.start) + argument(1) > window.size) {
        return fail("write", std::max(argument(0), window.start + window.size));
    }
    tracker.note_mark(Slot(core_.first_argument));
    tracker.note_mark(Slot(core_.first_argument + 1));
    pc_ == layout_.classify ? tracker.classify(argument(0), argument(1))
                            : tracker.declassify(argument(0), argument(1));
    if (pc_ == layout_.declassify && tracker.reporting && argument(1)) {
        tracker.declassified[calls_.back().from] = argument(2);
    }
}

bool Machine::has_hook(std::uint32_t pc) const
{
    return std::any_of(layout_.hooks.begin(), layout_.hooks.end(),
                       [pc](const Hook &hook) { return hook.address == pc; });
}

// Return the argument of a call that points to the bytes which its hook names.
std::uint32_t Machine::hooked_pointer(const HookedCall &call)
{
    if (call.hook->pointer_register >= 0) {
        const auto slot = Slot(core_.first_argument + call.hook->pointer_register);
        options_.tracker->note_mark(slot);
        return std::uint32_t(word_of(slot));
    }
    const std::uint32_t address = call.stack_pointer + call.hook->stack_word * core_.word;
    const std::uint8_t *bytes = bytes_at(address, 4, false);
    options_.tracker->note_mark_at(address);
    return bytes ? std::uint32_t(load_bytes(bytes, 4)) : 0;
}

// Apply the hooks of the functions that return to `pc`, and of the one that begins there.
LB_NOINLINE void Machine::apply_hooks(std::uint32_t pc)
{
    auto stack_pointer = [this] { return std::uint32_t(word_of(core_.stack_pointer)); };
    while (!hooked_calls_.empty() && hooked_calls_.back().back == pc &&
           hooked_calls_.back().stack_pointer <= stack_pointer()) {
        if (!hooked_calls_.back().hook->at_call) {
            apply(hooked_calls_.back());
        }
        hooked_calls_.pop_back();
    }
    for (const Hook &hook : layout_.hooks) {
        if (hook.address != pc || (phase_ != Phase::inside && pc != layout_.entry) ||
            launched_ != Phase::before) {
            continue;
        }
        HookedCall call = {&hook, std::uint32_t(word_of(core_.link)) & ~1u, stack_pointer(), 0};
        // A loop that jumps back to the function's first instruction comes here too, and is no
        // call.
        if (std::any_of(hooked_calls_.begin(), hooked_calls_.end(), [&](const HookedCall &open) {
                return open.hook == &hook && open.stack_pointer == call.stack_pointer;
            })) {
            continue;
        }
        call.pointer = hook.ranges.empty() ? 0 : hooked_pointer(call);
        hooked_calls_.push_back(call);
        if (hook.at_call) {
            apply(call);
        }
    }
}

// Make public what a hook names. Bytes outside the pointer's region, as of a null one, are left
// out.
void Machine::apply(const HookedCall &call)
{
    Tracker &tracker = *options_.tracker;
    for (unsigned word = 0; word < call.hook->result_words; word++) {
        const auto slot = Slot(core_.first_argument + word);
        tracker.declassify_slot(slot, word_of(slot));
    }
    const Window &window = windows_[call.pointer >> window_bits];
    for (const auto &[start, end] : call.hook->ranges) {
        if (const std::uint64_t offset = std::uint64_t(call.pointer - window.start) + start;
            offset < window.size) {
            const auto size = std::min<std::uint64_t>(end - start, window.size - offset);
            tracker.declassify(call.pointer + start, std::uint32_t(size));
        }
    }
    tracker.hooks_applied |= std::uint64_t(1) << call.hook->entry;
}

} // namespace leakbench
