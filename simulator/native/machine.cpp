// Defines the course of a Machine's call, whether the interpreter or Unicorn runs it.
#include "lb_random.h"
#include "machine_step.hpp"

namespace leakbench
{

constexpr std::size_t most_callers = 32;
// In instructions: when a call is first searched for a cycle, and the longest that is found.
constexpr std::uint64_t first_search = 1 << 22, longest_cycle = 1 << 12;

Machine::Machine(const std::string &library, Core core, Layout layout, Decoder decoder,
                 WiringDecoder wiring)
    : uc_(library), core_(std::move(core)), layout_(std::move(layout)),
      code_(layout_, std::move(decoder))
{
    rows_.all = rows_.n = 1;
    if (wiring) {
        datapath_.emplace(rows_, std::move(wiring));
    }
    open_unicorn();
}

Machine::~Machine()
{
    uc_.context_free(reset_context_);
    uc_.close(engine_);
}

// Load a frame's arguments, and restore static data unless it is to be kept.
void Machine::reset(const std::uint8_t *frame)
{
    Tracker *tracker = options_.tracker;
    if (tracker && !options_.keep_static_data) {
        tracker->memory = {};
    }
    for (const Region &region : layout_.regions) {
        const Window &window = windows_[region.start >> window_bits];
        if (!options_.keep_static_data && region.is_static_data()) {
            std::memcpy(window.bytes, region.contents.data(), window.size);
        } else if (region.use == Use::argument) {
            std::memcpy(window.bytes, frame + region.frame_offset, window.size);
            if (tracker) {
                tracker->memory.fill(window.start, window.size, 0);
            }
        }
    }
    fault_.reset();
}

bool Machine::changed_static_data()
{
    return std::any_of(layout_.regions.begin(), layout_.regions.end(), [&](const Region &region) {
        const Window &window = windows_[region.start >> window_bits];
        for (const auto &[start, size] : layout_.transient) {
            if (const std::uint32_t offset = start - region.start;
                offset < region.contents.size()) {
                std::memcpy(window.bytes + offset, region.contents.data() + offset, size);
            }
        }
        return region.is_static_data() &&
               std::memcmp(window.bytes, region.contents.data(), window.size);
    });
}

// Run a function of the harness, from fresh registers and an empty stack.
void Machine::run(std::uint32_t function, Phase phase)
{
    // Reopen the whole stack, which cross_phase_boundary() narrowed, and zero the part that was
    // used.
    stack_->bytes -= stack_->start - stack_region_->start;
    stack_->start = stack_region_->start;
    stack_->size = std::uint32_t(stack_region_->contents.size());
    const std::uint32_t top = stack_->start + stack_->size;
    std::memset(stack_->bytes + (lowest_ - stack_->start), 0, top - lowest_);
    if (Tracker *tracker = options_.tracker) {
        tracker->memory.fill(lowest_, top - lowest_, 0);
        tracker->start(*this, core_, layout_, phase != Phase::before, options_.symbolic);
    }
    lowest_ = top;
    halted_ = in_it_ = auditing_ = timing_ = counting_ = tracing_ = traced_ = false;
    function_ = function;
    phase_ = interpreting_ ? phase : Phase::launching;
    launched_ = phase;
    boundary_ = phase == Phase::before ? layout_.entry : layout_.halt;
    trace_boundary_ = nowhere;
    executed_ = samples_ = accessed_ = traced_function_calls_ = it_ = 0;
    current_ = nullptr;
    calls_ = {{0, nowhere}};
    stop_at_ = std::min({first_search, layout_.max_instructions, options_.max_instructions});
    snapshot_.reset();
    wire_state_.reset();
    hooked_calls_.clear();
    hooking_ = options_.tracker && !layout_.hooks.empty();
    accessed_registers_ = ~0u;
    refill_registers();
    if (interpreting_) {
        interpret();
    } else {
        uc_.check(uc_.context_restore(engine_, reset_context_));
        launch();
    }
    // Whatever Unicorn says of how it ended, only a return to `halt` is a success.
    if (!halted_ || phase_ != Phase::after) {
        fail("stopped");
    }
    if (options_.tracker && phase == Phase::before && !fault_) {
        options_.tracker->finish();
    }
    longest_run_ = std::max(longest_run_, fault_ ? 0 : executed_);
}

// Run `prepare`. If the arguments are those of the last call of the fixed class, copy the memory
// that it left then. A tracker has to see it run, and Unicorn is there to check the interpreter.
void Machine::prepare()
{
    auto arguments = [](const Region &region) { return region.use == Use::argument; };
    auto written = [](const Region &region) {
        return region.use == Use::argument || region.is_static_data();
    };
    const bool reusable = interpreting_ && !options_.tracker && !options_.keep_static_data &&
                          !load_bytes(bytes_at(layout_.class_at, 4, false), 4);
    std::vector<std::uint8_t> given =
        reusable ? copy_of_memory(arguments) : std::vector<std::uint8_t>();
    if (reusable && given == prepared_.arguments) {
        const std::uint8_t *from = prepared_.memory.data();
        for (const Region &region : layout_.regions) {
            if (const Window &window = windows_[region.start >> window_bits]; written(region)) {
                std::memcpy(window.bytes, std::exchange(from, from + window.size), window.size);
            }
        }
        tally_.preparing = prepared_.instructions;
        return;
    }
    run(layout_.prepare, Phase::after);
    tally_.preparing = executed_;
    prepare_stack_used_ = std::max(prepare_stack_used_, stack_->start + stack_->size - lowest_);
    if (reusable && !fault_) {
        prepared_ = {std::move(given), copy_of_memory(written), executed_};
    }
}

// Run `prepare`, if there is one, and then the call.
void Machine::run_harness()
{
    if (layout_.prepare) {
        prepare();
    }
    if (!fault_) {
        run(layout_.invoke, Phase::before);
    }
}

std::optional<Fault> Machine::call(std::uint8_t *frame, const CallOptions &options)
{
    options_ = options;
    tally_ = {};
    interpreting_ = !options.in_unicorn && !unlifted_;
    // Unicorn may have to start again from what the last call left.
    std::vector<std::pair<std::uint8_t *, std::vector<std::uint8_t>>> kept_data;
    std::optional<Shadow> kept_taint;
    if (interpreting_ && options.keep_static_data) {
        for (const Region &region : layout_.regions) {
            if (std::uint8_t *bytes = windows_[region.start >> window_bits].bytes;
                region.is_static_data()) {
                kept_data.push_back({bytes, {bytes, bytes + region.contents.size()}});
            }
        }
        if (options.tracker) {
            kept_taint = options.tracker->memory;
        }
    }
    reset(frame);
    run_harness();
    if (interpreting_ && fault_ && fault_->kind != "endless" && fault_->kind != "repeats") {
        for (const auto &[to, bytes] : kept_data) {
            std::copy(bytes.begin(), bytes.end(), to);
        }
        if (kept_taint) {
            options.tracker->memory = *kept_taint;
        }
        tally_ = {0, 0, 0, 0, tally_.new_instructions};
        interpreting_ = false;
        reset(frame);
        run_harness();
    }
    if (fault_) {
        return fault_;
    } else if (options.into && samples_ > options.segment.most) {
        fail("long", samples_);
    } else if ((options.into || options.digest || options.probes) && !traced_) {
        fail("untraced", traced_function_calls_);
    }
    if (fault_) {
        return fault_;
    }
    for (const Region &region : layout_.regions) {
        if (region.use == Use::argument) {
            const Window &window = windows_[region.start >> window_bits];
            std::memcpy(frame + region.frame_offset, window.bytes, window.size);
        }
    }
    stack_used_ = std::max(stack_used_, entry_sp_ - std::min(lowest_, entry_sp_));
    if (options.into) {
        const Segment &kept = options.segment;
        const std::size_t length =
            std::clamp<std::size_t>(samples_, kept.first, kept.end) - kept.first;
        options.into->starts.push_back(std::int64_t(options.into->used() + length));
    }
    return std::nullopt;
}

// Record a fault unless there already is one, and stop the emulation.
LB_COLD void Machine::fail(const char *kind, std::uint64_t number, std::string message)
{
    if (!fault_) {
        fault_ = Fault{kind, pc_, number, std::move(message), callers(), launched_ == Phase::after};
    }
    if (!interpreting_) {
        uc_.emu_stop(engine_);
    }
}

std::vector<std::uint32_t> Machine::callers() const
{
    std::vector<std::uint32_t> found;
    for (std::size_t i = calls_.size() - std::min(calls_.size() - 1, most_callers);
         i < calls_.size(); i++) {
        found.push_back(calls_[i].from);
    }
    return found;
}

// Enter the function under test, leave it, or come to the end of the harness.
LB_COLD void Machine::cross_phase_boundary(std::uint32_t pc)
{
    if (phase_ == Phase::before) {
        phase_ = Phase::inside;
        boundary_ = std::uint32_t(word_of(core_.link)) & ~1u;
        entry_sp_ = std::uint32_t(word_of(core_.stack_pointer));
        const std::uint32_t spare = entry_sp_ - layout_.stack_limit - stack_->start;
        *stack_ = {stack_->start + spare, stack_->size - spare, stack_->bytes + spare, true};
        calls_.resize(1);
        timing_ = options_.timed;
        counting_ = timing_ || options_.counted;
        clock_ = {};
        next_free_cycle_ = 0;
        if (options_.into || options_.digest || options_.probes || probing_) {
            trace_boundary_ = options_.whole ? pc : layout_.traced_function;
        }
    } else {
        phase_ = Phase::after;
        tracing_ = timing_ = counting_ = false;
        boundary_ = layout_.halt;
        trace_boundary_ = nowhere;
        halted_ = pc == layout_.halt;
        tally_.cycles = clock_.now();
    }
    if (options_.tracker) {
        options_.tracker->reporting = phase_ == Phase::inside;
    }
}

// Start tracing on entry to the traced function, or stop on its return.
LB_COLD void Machine::cross_trace_boundary(std::uint32_t pc)
{
    const auto sp = std::uint32_t(word_of(core_.stack_pointer));
    if (tracing_) {
        tracing_ = sp < traced_sp_; // a deeper call of the same function has returned
        trace_boundary_ = tracing_ ? pc : nowhere;
    } else if (options_.whole || ++traced_function_calls_ == layout_.traced_call) {
        tracing_ = traced_ = true;
        trace_boundary_ = std::uint32_t(word_of(core_.link)) & ~1u;
        traced_sp_ = sp;
        wires_ = Wires{pc};
        if (datapath_ && (options_.into || options_.probes || probing_)) {
            wire_state_.emplace();
        }
        for (std::size_t reg = 0; reg < core_.registers.size(); reg++) {
            registers_[reg] = word_of(reg);
        }
    }
}

// Return the bytes of the regions that are `wanted`, one after another.
std::vector<std::uint8_t> Machine::copy_of_memory(bool (*wanted)(const Region &)) const
{
    std::vector<std::uint8_t> bytes;
    for (const Region &region : layout_.regions) {
        if (const Window &window = windows_[region.start >> window_bits]; wanted(region)) {
            bytes.insert(bytes.end(), window.bytes, window.bytes + window.size);
        }
    }
    return bytes;
}

// Stop a call that has used up its instructions, or that has come back to the very same state and
// so never returns. It looks for that for a short while, each time that the count has doubled.
LB_COLD bool Machine::may_go_on(std::uint32_t pc)
{
    const std::uint64_t most = std::min(layout_.max_instructions, options_.max_instructions);
    if (executed_ > most) {
        fail("endless", most);
        return false;
    }
    auto slots = [this] {
        std::vector<std::uint64_t> values = {it_};
        for (Slot slot = 0; slot < first_temporary; slot++) {
            values.push_back(word_of(slot));
        }
        return values;
    };
    auto writable = [](const Region &region) { return region.use != Use::code; };
    stop_at_ = executed_;
    if (!snapshot_) {
        snapshot_ = {pc, executed_ + longest_cycle, slots(), copy_of_memory(writable)};
        return true;
    }
    const bool same_registers = pc == snapshot_->pc && slots() == snapshot_->slots;
    if (same_registers && copy_of_memory(writable) == snapshot_->memory) {
        fail("repeats");
        return false;
    }
    if (same_registers || executed_ >= snapshot_->until) {
        snapshot_.reset();
        stop_at_ = std::min(most, 2 * executed_);
    }
    return true;
}

// Put the next word of its generator in each random register that has been accessed.
LB_COLD void Machine::refill_registers()
{
    for (std::size_t i = 0; i < layout_.random_registers.size(); i++) {
        if (const RandomRegister &each = layout_.random_registers[i];
            accessed_registers_ >> i & 1) {
            lb_random state;
            std::uint8_t *kept = bytes_at(each.state, sizeof state, true);
            std::memcpy(&state, kept, sizeof state);
            store_bytes(bytes_at(each.address, 4, true), 4, lb_random_word(&state));
            std::memcpy(kept, &state, sizeof state);
            if (Tracker *tracker = options_.tracker) {
                tracker->refill(each);
            }
        }
    }
    accessed_registers_ = 0;
}

} // namespace leakbench
