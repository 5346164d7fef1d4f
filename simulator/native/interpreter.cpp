// Runs a Machine's call by interpreting its lifted instructions.
#include "machine_step.hpp"

namespace leakbench
{

// Compute an instruction's temporaries. With `Accesses`, make its loads and stores, and return
// false if one is invalid. Without, change no memory, and load zero from an invalid address.
template <bool Accesses, bool Plain> inline bool Machine::evaluate(const Instruction &instruction)
{
    for (const Step &step : instruction.steps) {
        const std::uint64_t a = slots_[step.a], b = slots_[step.b] | step.constant;
        if (step.op < Op::load) {
            slots_[step.to] = step.evaluate(a, b, slots_[step.c]);
            continue;
        }
        const bool write = step.op == Op::store;
        if (step.op == Op::observe || (write && !Accesses)) {
            continue;
        }
        const unsigned size = step.bits / 8;
        std::uint8_t *bytes = bytes_at(a, size, write);
        if constexpr (Accesses) {
            const unsigned alignment =
                core_.aligned_only ? size : (accessed_ ? 1 : instruction.alignment);
            if (!bytes || a & (alignment - 1)) {
                return false;
            }
            if (write) {
                store_bytes(bytes, size, b);
            }
            note_register(a, size);
        }
        slots_[step.to] = bytes ? load_bytes(bytes, size) : 0;
        if constexpr (Plain) {
            note_stack(std::uint32_t(a));
            accessed_ = 1;
        } else if constexpr (Accesses) {
            note_access(std::uint32_t(a), slots_[step.to], write);
        }
    }
    return true;
}

// Compute the temporaries that an instruction would have, without running it.
LB_NOINLINE void Machine::preview(const Instruction &instruction)
{
    evaluate<false>(instruction);
}

// Run the current instruction, and return the address of the next with its Thumb bit. Anything that
// Unicorn might treat differently is a fault. `Plain` says that there is no clock and no trace.
template <bool Plain> inline std::uint64_t Machine::run_instruction(const Instruction &instruction)
{
    Tracker *const tracker = options_.tracker;
    std::uint64_t next = next_ | thumb_;
    if (!condition_passed_) {
        if (tracker && tracker->follows_skipped(instruction)) {
            preview(instruction);
            tracker->follow(pc_, instruction, slots_.data(), false);
        }
        return next;
    }
    if (!evaluate<true, Plain>(instruction)) {
        fail("stopped");
        return next;
    }
    if (tracker) {
        tracker->follow(pc_, instruction, slots_.data(), true);
    }
    if (accessed_registers_) {
        refill_registers();
    }
    if (instruction.jumps && value_of(instruction.taken)) {
        next = value_of(instruction.target);
    }
    for (const Write &write : instruction.writes) {
        slots_[write.to] = value_of(write.from);
    }
    // Cores differ in whether they keep the stack pointer's two low bits.
    if (next >> 32 || slots_[core_.stack_pointer] & 3) {
        fail("stopped");
    }
    return next;
}

// Go on from the current instruction to `pc` and beyond, for as long as the instructions have run
// before and need nothing but counting. Return the address of the first that does not run here.
inline std::uint32_t Machine::run_plainly(std::uint32_t pc)
{
    const bool reporting = options_.tracker && options_.tracker->reporting;
    std::uint64_t left = stop_at_ - executed_;
    for (const Instruction *from = current_; left && from->goes_on_plainly(); left--) {
        const Instruction *&successor = from->successors[pc != next_];
        if (!successor) {
            const bool is_watched =
                pc == layout_.classify || pc == layout_.declassify || has_hook(pc);
            successor = is_watched ? nullptr : code_.find(pc);
            if (!successor || !successor->exact || successor->thumb != thumb_) {
                successor = nullptr;
                break;
            }
        }
        const Instruction &instruction = *successor;
        if (pc == calls_.back().back || pc == boundary_ || instruction.calls ||
            (counting_ && !instruction.reached) || (reporting && !instruction.followed)) {
            break;
        }
        pc_ = pc;
        next_ = pc + instruction.size;
        accessed_ = 0;
        condition_passed_ =
            instruction.condition == always || instruction.runs_with(slots_[instruction.tested()]);
        const std::uint64_t next = run_instruction<true>(instruction);
        from = current_ = &instruction;
        pc = std::uint32_t(next) & ~1u, thumb_ = next & 1;
        left = fault_ ? 1 : left;
    }
    const std::uint64_t ran = fault_ ? 0 : stop_at_ - executed_ - left;
    executed_ += ran;
    tally_.instructions += counting_ ? ran : 0;
    it_ = current_->it;
    return pc;
}

// Run `function_` to its end, or to a fault.
LB_HOT void Machine::interpret()
{
    std::copy(initial_slots_.begin(), initial_slots_.end(), slots_.begin());
    thumb_ = core_.code_bit;
    for (std::uint32_t pc = function_ & ~1u; !fault_ && arrive(pc);) {
        const Instruction &instruction = *current_;
        if (!instruction.exact || instruction.thumb != thumb_) {
            unlifted_ = pc;
            return fail("stopped");
        }
        condition_passed_ =
            instruction.condition == always || instruction.runs_with(slots_[instruction.tested()]);
        condition_passed_ ? begin() : skip(pc, instruction);
        const std::uint64_t next = run_instruction<false>(instruction);
        pc = std::uint32_t(next) & ~1u, thumb_ = next & 1;
        leave(pc);
        if (!timing_ && trace_boundary_ == nowhere && !fault_) {
            pc = run_plainly(pc);
        }
    }
    if (thumb_ != bool(core_.code_bit)) {
        fail("stopped");
    }
}

} // namespace leakbench
