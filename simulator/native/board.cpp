// Runs a Machine as a microcontroller, which boots firmware, has peripherals, and runs until it is
// paused.
#include "machine_step.hpp"

namespace leakbench
{

void Machine::attach(Peripherals peripherals)
{
    peripherals_ = std::move(peripherals);
    for (Bus &bus : buses_) {
        bus.machine = this;
        uc_.check(uc_.mmio_map(engine_, bus.start, bus.size, &on_read, &bus, &on_write, &bus));
    }
}

void Machine::boot(std::uint64_t stack_pointer, std::uint32_t entry)
{
    static const Instruction none;
    uc_.check(uc_.context_restore(engine_, reset_context_));
    uc_.check(uc_.reg_write(engine_, core_.registers[core_.stack_pointer].number, &stack_pointer));
    for (std::size_t reg = 0; reg < core_.registers.size(); reg++) {
        registers_[reg] = word_of(reg);
    }
    fault_.reset();
    function_ = next_ = entry & ~1u;
    current_ = &none;
    boundary_ = trace_boundary_ = nowhere;
    calls_ = {{0, nowhere}};
    it_ = 0;
    launched_ = Phase::inside;
    timing_ = probing_ = true;
    if (datapath_) {
        wire_state_.emplace();
    }
}

std::optional<Fault> Machine::resume()
{
    if (!fault_) {
        halted_ = pausing_ = tracing_ = false;
        executed_ = 0;
        stop_at_ = layout_.max_instructions;
        phase_ = Phase::launching;
        launch();
        if (!halted_) {
            fail("stopped");
        }
    }
    return fault_;
}

void Machine::probe(std::uint64_t first, std::size_t cycles, std::size_t terms)
{
    probing_ = cycles || peripherals_.read;
    probe_ = {first, terms, std::vector<std::uint16_t>(3 * cycles),
              std::vector<std::uint8_t>(terms * cycles), std::vector<std::uint32_t>(cycles)};
}

// Give a sample to the probe, in the first cycle of its instruction that has no sample yet.
void Machine::probe_sample(std::uint32_t pc, unsigned address, unsigned data)
{
    const std::uint64_t cycle = probed_cycle(), at = cycle - probe_.first;
    next_free_cycle_ = cycle + 1;
    const unsigned levels[] = {fetch_level(wires_.fetch, pc), address, data};
    if (at < probe_.fetch.size()) {
        std::copy_n(levels, 3, &probe_.levels[3 * at]);
        probe_.fetch[at] = pc;
    }
}

// Access a peripheral, and turn an exception into a fault: nothing may be thrown through Unicorn's
// generated code.
template <class Do> void Machine::on_bus(std::uint32_t address, Do access)
{
    try {
        access();
    } catch (const std::exception &error) {
        fail("unmodelled", address, error.what());
    }
}

std::uint64_t Machine::on_read(uc_engine *, std::uint64_t offset, unsigned, void *on)
{
    const Bus &bus = *static_cast<Bus *>(on);
    const auto address = std::uint32_t(bus.start + offset);
    std::uint32_t value = 0;
    bus.machine->on_bus(address, [&] { value = bus.machine->peripherals_.read(address); });
    return value;
}

void Machine::on_write(uc_engine *, std::uint64_t offset, unsigned, std::uint64_t value, void *on)
{
    const Bus &bus = *static_cast<Bus *>(on);
    const auto address = std::uint32_t(bus.start + offset);
    bus.machine->on_bus(address,
                        [&] { bus.machine->peripherals_.write(address, std::uint32_t(value)); });
}

} // namespace leakbench
