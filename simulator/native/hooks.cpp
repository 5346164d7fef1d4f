// Runs a Machine's call in Unicorn, and watches it through hooks.
#include <cstdlib>

#include "machine_step.hpp"

namespace leakbench
{

constexpr std::size_t page = 4096, host_page = 65536;
constexpr std::uint32_t trap_at = 64; // a call starts this far into the page of `halt`
constexpr unsigned most_audits = 16;  // times that one instruction is audited

// Bits of Arm's status register.
constexpr std::uint64_t it_bits = 0x0600FC00, thumb_bit = 0x20;

void Machine::open_unicorn()
{
    uc_.check(uc_.open(uc_arch(core_.arch), uc_mode(core_.mode), &engine_));
    uc_.check(uc_.ctl(engine_, uc_control_type(UC_CTL_WRITE(UC_CTL_CPU_MODEL, 1)), core_.model));
    uc_.check(uc_.ctl(engine_, uc_control_type(UC_CTL_WRITE(UC_CTL_TCG_BUFFER_SIZE, 1)), 64 << 20));
    map(layout_.halt, page, UC_PROT_READ | UC_PROT_EXEC);
    std::memcpy(windows_[layout_.halt >> window_bits].bytes + trap_at, &core_.trap, 4);
    windows_[layout_.halt >> window_bits] = {};
    for (const Region &region : layout_.regions) {
        map(region.start, region.contents.size(),
            UC_PROT_READ | (region.is_code() ? UC_PROT_EXEC : 0) |
                (region.use == Use::code ? 0 : UC_PROT_WRITE));
        Window &window = windows_[region.start >> window_bits];
        std::memcpy(window.bytes, region.contents.data(), window.size);
        if (region.use == Use::stack) {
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
    write(core_.registers[core_.stack_pointer].number, stack_->start + stack_->size);
    write(core_.registers[core_.link].number, layout_.halt | core_.code_bit);
    write(core_.registers[core_.first_argument].number, layout_.table);
    uc_.check(uc_.context_alloc(engine_, &reset_context_));
    uc_.check(uc_.context_save(engine_, reset_context_));
    for (Slot slot = 0; slot < first_temporary; slot++) {
        initial_slots_.push_back(read_slot(slot));
    }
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

// Return up to 64 bits of one of Unicorn's registers, from bit `shift` up.
std::uint64_t Machine::read(int reg, unsigned shift) const
{
    // Unicorn fills as many bytes as the register has. The halves are read apart, since a load
    // that is wider than the store before it stalls the processor.
    alignas(16) std::uint32_t parts[4] = {};
    uc_.reg_read(engine_, reg, parts);
    const volatile std::uint32_t *filled = parts + shift / 32;
    return filled[0] | std::uint64_t(filled[1]) << 32;
}

// Return a register or a flag as Unicorn has it. A slot that it does not have is zero.
std::uint64_t Machine::read_slot(Slot slot) const
{
    const std::uint64_t ones = ~std::uint64_t(0) >> (64 - 8 * core_.word);
    if (slot < core_.registers.size()) {
        return read(core_.registers[slot].number, core_.registers[slot].shift) & ones;
    }
    if (!core_.status || slot < first_flag || slot > greater_equal_bytes) {
        return 0;
    }
    const std::uint64_t status = read(core_.status);
    if (slot == greater_equal_bytes) {
        return ((status >> 16 & 15) * 0x204081 & 0x01010101) * 0xff;
    }
    const bool n = status >> 31 & 1, z = status >> 30 & 1, c = status >> 29 & 1,
               v = status >> 28 & 1;
    const bool conditions[] = {z, c, n, v, c && !z, n == v, !z && n == v};
    return conditions[slot - first_flag] ? ones : 0;
}

// Start Unicorn at the trap, whose hook jumps to `function_`. on_trap() says why.
void Machine::launch()
{
    uc_.emu_start(engine_, (layout_.halt + trap_at) | core_.code_bit, layout_.halt + 2 * trap_at, 0,
                  0);
}

// Compute the steps of an instruction that Unicorn is about to run or has skipped, and pass it to
// the tracker if there is one.
LB_NOINLINE void Machine::track(std::uint32_t pc, const Instruction &instruction, bool runs)
{
    Tracker *tracker = options_.tracker;
    if (runs || (tracker && tracker->follows_skipped(instruction))) {
        for (const Slot slot : instruction.inputs) {
            slots_[slot] = read_slot(slot);
        }
        if (options_.symbolic && instruction.condition != always) {
            slots_[instruction.tested()] = read_slot(instruction.tested());
            for (const Write &write : instruction.writes) {
                slots_[write.to] = read_slot(write.to);
            }
        }
        preview(instruction);
        if (tracker) {
            tracker->follow(pc, instruction, slots_.data(), runs);
        }
    }
}

// Write the results of an instruction that Unicorn lacks, and send Unicorn on to the next one.
LB_NOINLINE void Machine::stand_in()
{
    for (const Write &write : current_->writes) {
        const std::uint64_t value = value_of(write.from);
        uc_.reg_write(engine_, core_.registers[write.to].number, &value);
    }
    const std::uint64_t next = next_;
    uc_.reg_write(engine_, core_.program_counter, &next);
}

// Check that the instruction which has just retired did what its lifted form says.
LB_COLD void Machine::audit()
{
    current_->audits++;
    for (std::size_t reg = 0; reg < core_.registers.size(); reg++) {
        if (registers_[reg] != word_of(reg)) {
            fail("unmodelled", 0, "it changed a register that it was not known to write");
        }
    }
    for (const Write &write : current_->writes) {
        if (current_->exact && write.to <= greater_equal_bytes &&
            value_of(write.from) != read_slot(write.to)) {
            fail("unmodelled", 0, "Unicorn gives another result than leakbench does");
        }
    }
}

// Skip the instructions of an IT block up to `pc`. Unicorn calls no hook for those whose condition
// fails.
LB_NOINLINE void Machine::skip_until(std::uint32_t pc)
{
    while (it_ && next_ != pc) {
        const Instruction *skipped = decoded(next_);
        if (!skipped) {
            return;
        }
        skip(next_, *skipped);
        track(next_, *skipped, false);
        next_ += skipped->size;
        it_ = skipped->it;
    }
}

// Finish the previous instruction, and begin the one at `pc`. This runs before every instruction.
void Machine::step(std::uint32_t pc)
{
    if (pausing_ && !it_ && !halted_) {
        halted_ = true;
        function_ = pc;
    }
    if (fault_ || halted_) {
        uc_.emu_stop(engine_); // Unicorn drops a request to stop that comes inside an IT block.
        return;
    }
    if (phase_ == Phase::launching) {
        return;
    }
    if (accessed_registers_) {
        refill_registers();
    }
    if (current_) {
        leave(pc);
        if (auditing_) {
            audit();
        }
    }
    if (it_) {
        skip_until(pc);
    }
    in_it_ = it_ != 0;
    if (!arrive(pc)) {
        uc_.emu_stop(engine_);
        return;
    }
    condition_passed_ = current_->condition == always || in_it_ ||
                        current_->runs_with(read_slot(current_->tested()));
    condition_passed_ ? begin() : skip(pc, *current_);
    auditing_ = options_.digest && tracing_ && condition_passed_ && current_->audits < most_audits;
    if (options_.tracker || auditing_ || current_->unicorn_lacks) {
        track(pc, *current_, condition_passed_);
        if (current_->unicorn_lacks) {
            stand_in();
        }
    }
}

// Check a memory access for bounds and alignment, and note it.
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
    const std::uint8_t *bytes = bytes_at(address, size, write);
    if (!bytes) {
        if (peripherals_.read && address >= first_peripheral && !accessed_) {
            accesses_[accessed_++] = {address, write ? value : 0};
            return;
        }
        // Name the first byte that is out of bounds.
        const Window &window = windows_[address >> window_bits];
        const std::uint32_t offset = address - window.start;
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
    note_register(address, size);
    const auto *from = write ? reinterpret_cast<const std::uint8_t *>(&value) : bytes;
    for (unsigned done = 0; done < size; done += core_.word) {
        note_access(address + done, load_bytes(from + done, std::min(size, core_.word)), write);
    }
}

// Lift the instruction at `pc`, as the slow path of decoded(). Return null on a fault.
LB_COLD const Instruction *Machine::decode(std::uint32_t pc)
{
    if (!code_.contains(pc)) {
        fail("fetch", pc);
        return nullptr;
    }
    try {
        const bool thumb = interpreting_ ? thumb_ : core_.status && read(core_.status) & thumb_bit;
        const Instruction &instruction = code_.lift(pc, thumb || core_.code_bit, it_);
        if (!instruction.beats.empty()) {
            return &instruction;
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
