#include "machine.hpp"

#include <cstdlib>
#include <cstring>
#include <utility>

// One copy of the hot hook with the POPCNT instruction and one without, chosen at load time.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define LB_HOT __attribute__((target_clones("popcnt", "default"), flatten))
#else
#define LB_HOT
#endif
#define LB_NOINLINE __attribute__((noinline))
#define LB_COLD __attribute__((noinline, cold))

namespace leakbench
{

constexpr std::size_t page = 4096, host_page = 65536, max_call_depth = 1 << 16, most_callers = 32;
constexpr std::uint32_t trap_at = 64; // a call starts this far into the page of `halt`
constexpr unsigned most_audits = 64;  // times that one instruction is audited

// Bits of Arm's status register, and the condition code AL.
constexpr std::uint64_t it_bits = 0x0600FC00, thumb_bit = 0x20;
constexpr unsigned always = 14;

// Return whether one of Arm's conditions holds for the flags in `status`.
static bool holds(unsigned condition, std::uint64_t status)
{
    const bool n = status >> 31 & 1, z = status >> 30 & 1, c = status >> 29 & 1,
               v = status >> 28 & 1;
    const bool tests[] = {z, c, n, v, c && !z, n == v, !z && n == v};
    return tests[condition / 2] != bool(condition % 2);
}

template <class T> static std::uint64_t load(const void *from)
{
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

static std::uint64_t load(const void *from, unsigned size)
{
    return size == 4   ? load<std::uint32_t>(from)
           : size == 2 ? load<std::uint16_t>(from)
           : size == 1 ? load<std::uint8_t>(from)
                       : load<std::uint64_t>(from);
}

Recording::Recording(std::size_t samples)
    : capacity(samples), fetch(new std::uint32_t[samples]), bus(new std::uint32_t[samples]),
      control(new std::uint16_t[samples]), address(new std::uint16_t[samples]),
      data(new std::uint16_t[samples]), power(new std::uint16_t[samples])
{
}

Machine::Machine(const std::string &library, Core core, Layout layout, Decoder decoder)
    : uc_(library), core_(std::move(core)), layout_(std::move(layout)), decoder_(std::move(decoder))
{
    uc_.check(uc_.open(uc_arch(core_.arch), uc_mode(core_.mode), &engine_));
    uc_.check(uc_.ctl(engine_, uc_control_type(UC_CTL_WRITE(UC_CTL_CPU_MODEL, 1)), core_.model));
    uc_.check(uc_.ctl(engine_, uc_control_type(UC_CTL_WRITE(UC_CTL_TCG_BUFFER_SIZE, 1)), 64 << 20));
    map(layout_.halt, page, UC_PROT_READ | UC_PROT_EXEC);
    std::memcpy(windows_[layout_.halt >> window_bits].bytes + trap_at, &core_.trap, 4);
    windows_[layout_.halt >> window_bits] = {};
    for (const Region &region : layout_.regions) {
        const bool code = region.use == Use::code || region.use == Use::code_and_data;
        map(region.start, region.contents.size(),
            UC_PROT_READ | (code ? UC_PROT_EXEC : 0) |
                (region.use == Use::code ? 0 : UC_PROT_WRITE));
        Window &window = windows_[region.start >> window_bits];
        std::memcpy(window.bytes, region.contents.data(), window.size);
        if (code) {
            code_start_ = region.start;
            code_ = &codes_[region.start];
            code_->resize(region.contents.size() / 2);
        } else if (region.use == Use::stack) {
            stack_ = &window;
            stack_region_ = &region;
            lowest_ = region.start;
        }
    }
    // Add the hooks before the first run: Unicorn leaves them out of code it has already
    // translated.
    auto hook = [this](int type, auto callback) {
        uc_hook handle;
        uc_.check(uc_.hook_add(engine_, &handle, type, reinterpret_cast<void *>(callback), this,
                               std::uint64_t(1), std::uint64_t(0)));
    };
    hook(UC_HOOK_INTR, &on_trap);
    hook(UC_HOOK_CODE, &on_code);
    hook(UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE, &on_memory);
    hook(UC_HOOK_MEM_INVALID, &on_invalid);

    auto write = [this](int reg, std::uint64_t value) {
        uc_.check(uc_.reg_write(engine_, reg, &value));
    };
    for (const auto &[reg, value] : core_.setup) {
        write(reg, value);
    }
    write(core_.stack_pointer, stack_->start + stack_->size);
    write(core_.link, layout_.halt | core_.code_bit);
    write(core_.first_argument, layout_.table);
    uc_.check(uc_.context_alloc(engine_, &reset_context_));
    uc_.check(uc_.context_save(engine_, reset_context_));
}

Machine::~Machine()
{
    uc_.context_free(reset_context_);
    uc_.close(engine_);
}

// Map whole pages at `start`, which is aligned to one, and open the window for `size` bytes.
void Machine::map(std::uint32_t start, std::size_t size, std::uint32_t rights)
{
    const std::size_t mapped = (size + page - 1) / page * page;
    void *bytes = std::aligned_alloc(host_page, (mapped + host_page - 1) / host_page * host_page);
    if (!bytes) {
        throw std::bad_alloc();
    }
    pages_.emplace_back(bytes, std::free);
    std::memset(bytes, 0, mapped);
    uc_.check(uc_.mem_map_ptr(engine_, start, mapped, rights, bytes));
    windows_[start >> window_bits] = {start, std::uint32_t(size),
                                      static_cast<std::uint8_t *>(bytes),
                                      (rights & UC_PROT_WRITE) != 0};
}

// Load a frame's arguments, and restore static data unless it is to be kept.
void Machine::reset(const std::uint8_t *frame, const CallOptions &options)
{
    if (options.tracker && !options.keep_static_data) {
        options.tracker->clear_memory();
    }
    for (const Region &region : layout_.regions) {
        const Window &window = windows_[region.start >> window_bits];
        if (!options.keep_static_data &&
            (region.use == Use::data || region.use == Use::code_and_data)) {
            std::memcpy(window.bytes, region.contents.data(), window.size);
        } else if (region.use == Use::argument) {
            std::memcpy(window.bytes, frame + region.frame_offset, window.size);
            if (options.tracker && options.keep_static_data) {
                options.tracker->mark(window.start, window.size, 0);
            }
        }
    }
    fault_.reset();
    tally_ = {};
}

bool Machine::changed_static_data(std::uint32_t ignored) const
{
    return std::any_of(layout_.regions.begin(), layout_.regions.end(), [&](const Region &region) {
        if (region.use != Use::data && region.use != Use::code_and_data) {
            return false;
        }
        const Window &window = windows_[region.start >> window_bits];
        const std::uint32_t before = std::min(ignored - region.start, window.size);
        const std::uint32_t after = std::min(before + core_.word, window.size);
        return std::memcmp(window.bytes, region.contents.data(), before) ||
               std::memcmp(window.bytes + after, region.contents.data() + after,
                           window.size - after);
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
        tracker->mark(lowest_, top - lowest_, 0);
        tracker->start(phase == Phase::before ? tracker->before_call : tracker->before_prepare);
    }
    lowest_ = top;
    uc_.check(uc_.context_restore(engine_, reset_context_));
    halted_ = in_it_ = timing_ = tracing_ = traced_ = false;
    function_ = function;
    phase_ = Phase::launching;
    launched_ = phase;
    boundary_ = phase == Phase::before ? layout_.entry : layout_.halt;
    trace_boundary_ = nowhere;
    executed_ = samples_ = it_left_ = accessed_ = traced_function_calls_ = 0;
    current_ = nullptr;
    calls_ = {{0, nowhere}};
    // Whatever Unicorn says of how it ended, only a return to `halt` is a success.
    launch();
    if (!halted_ || phase_ != Phase::after) {
        fail("stopped");
    }
}

// Start Unicorn at the trap, whose hook jumps to `function_`. on_trap() says why.
void Machine::launch()
{
    uc_.emu_start(engine_, (layout_.halt + trap_at) | core_.code_bit, layout_.halt + 2 * trap_at, 0,
                  0);
}

std::optional<Fault> Machine::call(std::uint8_t *frame, const CallOptions &options)
{
    reset(frame, options);
    options_ = options;
    sample_limit_ = options.into ? layout_.max_samples : 0;
    if (layout_.prepare) {
        run(layout_.prepare, Phase::after);
        tally_.preparing = executed_;
        prepare_stack_used_ = std::max(prepare_stack_used_, stack_->start + stack_->size - lowest_);
    }
    if (!fault_) {
        run(layout_.invoke, Phase::before);
    }
    if (fault_) {
        return fault_;
    } else if (options.into && samples_ > sample_limit_) {
        fail("long", samples_);
    } else if ((options.into || options.audit) && !traced_) {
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
        options.into->used += samples_;
        options.into->starts.push_back(std::int64_t(options.into->used));
    }
    return std::nullopt;
}

// Record a fault unless there already is one, and stop the emulation.
LB_COLD void Machine::fail(const char *kind, std::uint64_t number, std::string message)
{
    if (!fault_) {
        fault_ = Fault{kind, pc_, number, std::move(message), callers(), launched_ == Phase::after};
    }
    uc_.emu_stop(engine_);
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

std::vector<std::uint32_t> Machine::followed() const
{
    std::vector<std::uint32_t> found;
    for (const auto &[start, code] : codes_) {
        for (std::size_t i = 0; i < code.size(); i++) {
            if (code[i] && code[i]->followed) {
                found.push_back(std::uint32_t(start + 2 * i));
            }
        }
    }
    return found;
}

std::uint64_t Machine::read(int reg) const
{
    // Unicorn fills as many bytes as the register has. The halves are read apart, since a load
    // that is wider than the store before it stalls the processor.
    alignas(8) std::uint32_t halves[2] = {};
    uc_.reg_read(engine_, reg, halves);
    const volatile std::uint32_t *filled = halves;
    return filled[0] | std::uint64_t(filled[1]) << 32;
}

std::uint64_t Machine::word_of(std::size_t place) const
{
    const Register &reg = core_.registers[place];
    const std::uint64_t value = read(reg.number);
    return core_.word == 8 ? value : std::uint32_t(value >> reg.shift);
}

// Find or decode the instruction at `pc`, as the slow path of decoded(). Return null on a fault.
LB_COLD const Instruction *Machine::decode(std::uint32_t pc)
{
    const auto region = codes_.find(windows_[pc >> window_bits].start);
    if (region == codes_.end() || (pc - region->first) / 2 >= region->second.size()) {
        fail("fetch", pc);
        return nullptr;
    }
    code_start_ = region->first;
    code_ = &region->second;
    std::unique_ptr<Instruction> &known = (*code_)[(pc - code_start_) / 2];
    if (known) {
        return known.get();
    }
    try {
        Instruction instruction = decoder_(pc, core_.status && read(core_.status) & thumb_bit);
        if (!instruction.beats.empty()) {
            known = std::make_unique<Instruction>(std::move(instruction));
            return known.get();
        }
        pc_ = pc;
        fail("refused");
    } catch (const std::exception &error) {
        // Nothing may be thrown through Unicorn's generated code.
        pc_ = pc;
        fail("unmodelled", 0, error.what());
    }
    return nullptr;
}

const Instruction *Machine::decoded(std::uint32_t pc)
{
    const std::size_t index = (pc - code_start_) / 2;
    return index < code_->size() && (*code_)[index] ? (*code_)[index].get() : decode(pc);
}

// Append a sample to the recording if it has room, or else pass it to the probe if there is one.
void Machine::sample(std::uint32_t pc, std::uint32_t bus, unsigned address, unsigned data)
{
    if (samples_++ >= sample_limit_) {
        return probing_ ? probe_sample(pc, address + data) : void();
    }
    Recording &out = *options_.into;
    const std::size_t s = out.used + samples_ - 1;
    out.fetch[s] = pc;
    out.bus[s] = bus;
    out.control[s] = std::uint16_t(toggles<std::uint64_t>(wires_.fetch, pc));
    out.address[s] = std::uint16_t(address);
    out.data[s] = std::uint16_t(data);
}

// Emit the samples of the instruction that has just run, now that its results can be read.
void Machine::retire()
{
    const std::size_t beats = current_->beats.size();
    for (std::size_t b = 0; b < beats; b++) {
        unsigned data = 0, address = 0;
        std::uint32_t bus = 0;
        visit_beat(
            current_->beats[b], b, beats, accessed_,
            [&](std::size_t port, std::size_t reg) {
                data += drive(wires_.ports[port], registers_[reg]);
            },
            [&](std::size_t reg) { data += drive(registers_[reg], word_of(reg)); },
            [&](std::size_t number) {
                bus = accesses_[number].address;
                address += toggles<std::uint64_t>(wires_.address, bus);
                data += drive(wires_.bus, accesses_[number].value);
            });
        sample(pc_, bus, address, data);
    }
}

// Check that the instruction which has just retired changed no register that the decoder missed.
LB_COLD void Machine::audit()
{
    current_->audits++;
    for (std::size_t reg = 0; reg < core_.registers.size(); reg++) {
        if (registers_[reg] != word_of(reg)) {
            fail("unmodelled", 0, "it changed a register that it was not known to write");
        }
    }
}

// A core fetches an instruction whose condition fails, and spends time on it. Give it its samples,
// with nothing on the data wires.
LB_NOINLINE void Machine::skip(std::uint32_t pc, const Instruction &instruction)
{
    began_ = clock_.now();
    for (std::size_t b = 0; tracing_ && b < instruction.beats.size(); b++) {
        sample(pc, 0, 0, 0);
    }
    if (timing_) {
        clock_.skip(instruction.timing);
        tally_.instructions++;
    }
    if (options_.tracker) {
        options_.tracker->enter(*this, pc, instruction.flow, instruction.condition == always, false,
                                false);
    }
}

// Skip the instructions of an IT block up to `pc`. Unicorn calls no hook for those whose condition
// fails.
void Machine::skip_until(std::uint32_t pc)
{
    for (; it_left_ && next_ != pc; it_left_--) {
        const Instruction *skipped = decoded(next_);
        if (!skipped) {
            return;
        }
        skip(next_, *skipped);
        next_ += skipped->size;
    }
}

// Enter the function under test, leave it, or come to the end of the harness.
LB_COLD void Machine::cross_phase_boundary(std::uint32_t pc)
{
    if (phase_ == Phase::before) {
        phase_ = Phase::inside;
        boundary_ = std::uint32_t(read(core_.link)) & ~1u;
        entry_sp_ = std::uint32_t(read(core_.stack_pointer));
        const std::uint32_t spare = entry_sp_ - layout_.stack_limit - stack_->start;
        *stack_ = {stack_->start + spare, stack_->size - spare, stack_->bytes + spare, true};
        calls_.resize(1);
        timing_ = options_.timed;
        clock_ = {};
        next_free_cycle_ = 0;
        if (options_.into || options_.audit || probing_) {
            trace_boundary_ = options_.whole ? pc : layout_.traced_function;
        }
    } else {
        phase_ = Phase::after;
        tracing_ = timing_ = false;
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
    const auto sp = std::uint32_t(read(core_.stack_pointer));
    if (tracing_) {
        tracing_ = sp < traced_sp_; // a deeper call of the same function has returned
        trace_boundary_ = tracing_ ? pc : nowhere;
    } else if (options_.whole || ++traced_function_calls_ == layout_.traced_call) {
        tracing_ = traced_ = true;
        trace_boundary_ = std::uint32_t(read(core_.link)) & ~1u;
        traced_sp_ = sp;
        wires_ = Wires{pc};
        for (std::size_t reg = 0; reg < core_.registers.size(); reg++) {
            registers_[reg] = word_of(reg);
        }
    }
}

// Pass the current instruction to the tracker, and apply any call to classify or declassify.
void Machine::track()
{
    Tracker &tracker = *options_.tracker;
    if (pc_ == layout_.declassify || pc_ == layout_.classify) {
        auto argument = [this](int k) { return std::uint32_t(read(core_.first_argument + k)); };
        const Window &window = windows_[argument(0) >> window_bits];
        if (argument(1) && std::uint64_t(argument(0) - window.start) + argument(1) > window.size) {
            return fail("write", std::max(argument(0), window.start + window.size));
        }
        tracker.mark(argument(0), argument(1), pc_ == layout_.classify ? tracker.marked_origin : 0);
        if (pc_ == layout_.declassify && tracker.reporting && argument(1)) {
            tracker.declassified[calls_.back().from] = argument(2);
        }
    }
    current_->followed |= tracker.reporting;
    tracker.enter(*this, pc_, current_->flow, in_it_, current_->it_length != 0, true);
}

// Note what can only be known of the current instruction before it runs.
LB_NOINLINE void Machine::begin()
{
    if (options_.tracker) {
        track();
    }
    if (current_->calls && calls_.size() < max_call_depth) {
        calls_.push_back({pc_, next_});
    }
    if (options_.audit && tracing_) {
        for (const Beat &beat : current_->beats) {
            for (std::size_t port = 0; port < beat.reads; port++) {
                tally_.digest = lb_mix(tally_.digest ^ registers_[beat.read[port]]);
            }
        }
    }
    if (timing_) {
        const Operands &how = current_->timing.operands;
        const bool fixed = how.rule == Rule::fixed;
        auto value = [&](std::size_t i) {
            return how.registers[i] < max_registers ? word_of(how.registers[i]) : 0;
        };
        began_ = clock_.now();
        clock_.run(current_->timing, fixed ? 0 : added_cycles(how, value(0), value(1)));
        tally_.instructions++;
        tally_.new_instructions += !std::exchange(current_->reached, true);
    }
}

// Finish the previous instruction, and begin the one at `pc`. This runs before every instruction.
void Machine::step(std::uint32_t pc)
{
    if (pausing_ && !it_left_ && !halted_) {
        halted_ = true;
        function_ = pc;
    }
    if (fault_ || halted_) {
        uc_.emu_stop(engine_); // Unicorn drops a request to stop that comes inside an IT block.
        return;
    }
    if (tracing_ && condition_passed_) {
        retire();
        if (options_.audit && current_->audits < most_audits) {
            audit();
        }
    } else if (phase_ == Phase::launching) {
        return;
    }
    if (options_.tracker) {
        options_.tracker->leave(*this);
    }
    if (timing_) {
        clock_.leave(current_->timing, pc != next_);
    }
    if (it_left_) {
        skip_until(pc);
    }
    if (pc == calls_.back().back) {
        calls_.pop_back();
    }
    if (pc == boundary_) {
        cross_phase_boundary(pc);
        if (halted_) {
            uc_.emu_stop(engine_);
            return;
        }
    }
    if (pc == trace_boundary_) {
        cross_trace_boundary(pc);
    }
    if (!(current_ = decoded(pc))) {
        return;
    }
    pc_ = pc;
    next_ = pc + current_->size;
    accessed_ = 0;
    in_it_ = it_left_ != 0;
    it_left_ = in_it_ ? it_left_ - 1 : current_->it_length;
    condition_passed_ =
        current_->condition == always || holds(current_->condition, read(core_.status));
    if (!condition_passed_) {
        skip(pc, *current_);
    } else if (current_->calls || options_.audit || timing_) {
        begin();
    }
    if (++executed_ > layout_.max_instructions) {
        fail("endless");
    }
}

// Check a memory access for bounds and alignment, and note it for the leakage model and tracker.
void Machine::access(bool write, std::uint64_t wide, unsigned size, std::uint64_t value)
{
    const auto address = std::uint32_t(wide);
    if (address != wide) {
        return fail(write ? "write" : "read", wide);
    }
    if (in_it_) {
        // When Unicorn does work out the counter (see on_trap), it also writes the IT state into
        // the CPU, where translated code expects zero. Left there, it makes instructions after the
        // block conditional. Results must not rest on a shortcut that is there for speed.
        const std::uint64_t status = read(core_.status) & ~it_bits;
        uc_.reg_write(engine_, core_.status, &status);
    }
    const Window &window = windows_[address >> window_bits];
    const std::uint32_t offset = address - window.start;
    if (std::uint64_t(offset) + size > window.size || (write && !window.writable)) {
        if (peripherals_.read && address >= first_peripheral && !accessed_) {
            accesses_[accessed_++] = {address, write ? value : 0};
            return;
        }
        // Name the first byte that is out of bounds.
        const bool straddles = offset < window.size && offset + size > window.size;
        return fail(write ? "write" : "read", straddles ? window.start + window.size : address);
    }
    if (fault_) {
        return;
    }
    const unsigned alignment = core_.aligned_only ? size : (accessed_ ? 1 : current_->alignment);
    if (address & (alignment - 1)) {
        return fail("unaligned", address);
    }
    if (options_.tracker) {
        options_.tracker->access(address, size);
    }
    if (&window == stack_) {
        lowest_ = std::min(lowest_, address);
    }
    for (unsigned done = 0; done < size && accessed_ < accesses_.size(); done += core_.word) {
        const void *from = write ? reinterpret_cast<const std::uint8_t *>(&value) + done
                                 : window.bytes + offset + done;
        const std::uint64_t bits = load(from, std::min(size, core_.word));
        accesses_[accessed_++] = {address + done, bits};
        if (options_.audit && !write && tracing_) {
            tally_.digest = lb_mix(tally_.digest ^ bits);
        }
    }
}

// Before each memory hook, Unicorn works out the program counter again, by a search that is linear
// in the length of the block: a third of all time, and far more in unrolled code. It stops doing so
// once a hook outside translated code has written the counter. So each call begins with a trap,
// which sends it on to the harness.
void Machine::on_trap(uc_engine *engine, std::uint32_t, void *self)
{
    Machine &machine = *static_cast<Machine *>(self);
    if (machine.phase_ != Phase::launching) {
        return machine.fail("stopped");
    }
    machine.phase_ = machine.launched_;
    machine.tracing_ = bool(machine.peripherals_.read);
    const std::uint64_t harness = machine.function_ | machine.core_.code_bit;
    machine.uc_.reg_write(engine, machine.core_.program_counter, &harness);
}

LB_HOT void Machine::on_code(uc_engine *, std::uint64_t pc, std::uint32_t, void *self)
{
    static_cast<Machine *>(self)->step(std::uint32_t(pc));
}

void Machine::on_memory(uc_engine *, uc_mem_type type, std::uint64_t address, int size,
                        std::int64_t value, void *self)
{
    static_cast<Machine *>(self)->access(type == UC_MEM_WRITE, address, unsigned(size),
                                         std::uint64_t(value));
}

bool Machine::on_invalid(uc_engine *, uc_mem_type type, std::uint64_t address, int, std::int64_t,
                         void *self)
{
    const bool fetch = type == UC_MEM_FETCH_UNMAPPED || type == UC_MEM_FETCH_PROT;
    const bool write = type == UC_MEM_WRITE_UNMAPPED || type == UC_MEM_WRITE_PROT;
    static_cast<Machine *>(self)->fail(fetch ? "fetch" : (write ? "write" : "read"), address);
    return false;
}

} // namespace leakbench
