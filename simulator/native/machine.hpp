// A Machine emulates one core, one call at a time. It records a call's leakage, counts its cycles
// or tracks its secrets.
//
// It interprets lifted instructions (interpreter.cpp), or else watches Unicorn through hooks
// (hooks.cpp). A call that the interpreter cannot finish is made again in Unicorn, which also
// explains faults. machine.cpp has what is the same for both.
//
// A machine belongs to one thread at a time. Every call starts from the same registers and memory,
// so a trace depends on its frame alone, unless it is asked to keep the last call's static data.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "instruction.hpp"
#include "probes.hpp"
#include "recording.hpp"
#include "taint.hpp"
#include "unicorn.hpp"

namespace leakbench
{

struct Fault {
    // read, write, unaligned, fetch, refused, stopped, unmodelled, long, endless, repeats or
    // untraced
    std::string kind;
    std::uint32_t pc;
    std::uint64_t number; // the address; the samples of a long trace; or the instructions run
    std::string message;
    std::vector<std::uint32_t> callers; // the calls that led there, outermost first
    bool preparing;
};

// Says what to observe of a call.
struct CallOptions {
    Recording *into = nullptr; // gets the segment of the trace, except `power`
    Segment segment;
    bool whole = false;   // observe the whole call, not only the traced function
    bool digest = false;  // make a digest; in Unicorn, also audit the lifted instructions
    bool timed = false;   // count its cycles
    bool counted = false; // count its instructions
    Tracker *tracker = nullptr;
    SymbolicTrace *symbolic = nullptr; // records the call, beside a tracker
    Probes *probes = nullptr;          // get the values and transitions of the traced function
    bool keep_static_data = false;     // static data and its taint stay as the last call left them
    bool in_unicorn = false;           // do not try the interpreter
    std::uint64_t max_instructions = ~std::uint64_t(0); // a lower limit than the layout's
};

// The totals of one call.
struct Tally {
    std::uint64_t digest = 0; // a hash of all values that a call read, if that was asked for
    std::uint64_t cycles = 0, instructions = 0;
    std::uint64_t preparing = 0;        // instructions of `prepare`
    std::uint64_t new_instructions = 0; // instructions that no timed call had run before
};

// Callbacks that read and write the registers of a chip's peripherals, by address.
struct Peripherals {
    std::function<std::uint32_t(std::uint32_t)> read;
    std::function<void(std::uint32_t, std::uint32_t)> write;
};

// Holds a sample for each cycle from `first`, as a scope would see it: its `control`, `address` and
// `data`, and the address of the instruction that gave it. All are 0 in a cycle with no sample.
//
// With a `width`, each cycle also has so many terms of the wiring, and `data` is the default
// model's.
struct Probe {
    std::uint64_t first = 0;
    std::size_t width = 0;
    std::vector<std::uint16_t> levels;
    std::vector<std::uint8_t> terms;
    std::vector<std::uint32_t> fetch;
};

class Machine final : MachineView
{
public:
    // With a `wiring`, the channel `data` is the weighted sum of its tests.
    Machine(const std::string &library, Core core, Layout layout, Decoder decoder,
            WiringDecoder wiring);
    ~Machine();
    Machine(const Machine &) = delete;
    Machine &operator=(const Machine &) = delete;

    // Call the function on `frame`, in place.
    std::optional<Fault> call(std::uint8_t *frame, const CallOptions &options);

    // Call it on a frame of `size` bytes, and add that call to the probes under its class and
    // number.
    std::optional<Fault> observe(std::uint8_t *frame, std::size_t size, Probes &probes, bool label,
                                 std::uint32_t number, bool in_unicorn);

    // Return whether static data, but for what is transient, differs from its initial value.
    bool changed_static_data();
    // Return the most instructions that a function of the harness has run before it returned.
    std::uint64_t longest_run() const { return longest_run_; }
    const Tally &tally() const { return tally_; }
    std::uint64_t samples() const { return samples_; } // in the whole trace of the last call
    // Return the addresses of the instructions that ran while a tracker was reporting.
    std::vector<std::uint32_t> followed() const { return code_.followed(); }
    // Return the registers and flags, by slot, with which a function of the harness begins.
    const std::vector<std::uint64_t> &initial_slots() const { return initial_slots_; }
    // Return the address of the instruction that left all further calls to Unicorn, if one has.
    std::optional<std::uint32_t> unlifted() const { return unlifted_; }
    std::uint32_t stack_used() const { return stack_used_; }
    std::uint32_t prepare_stack_used() const { return prepare_stack_used_; }

    // From now on, record these cycles in the probe. They count from the start of a timed call, or
    // for a chip from its creation.
    void probe(std::uint64_t first, std::size_t cycles, std::size_t terms);
    const Probe &probed() const { return probe_; }

    // These run the machine as a Cortex-M chip, and are defined in board.cpp. A machine that has
    // peripherals attached must not be used for call().
    void attach(Peripherals peripherals);
    void boot(std::uint64_t stack_pointer, std::uint32_t entry);
    // Run until a peripheral calls pause(). After a fault, only boot() helps.
    std::optional<Fault> resume();
    void pause() { pausing_ = true; }
    std::uint64_t cycles() const { return clock_.now(); }

private:
    static constexpr std::uint32_t first_peripheral = 0x4000'0000;

    struct Bus {
        std::uint32_t start, size;
        Machine *machine;
    };
    struct Call {
        std::uint32_t from, back;
    };
    // A call of a function that has a hook, until it returns.
    struct HookedCall {
        const Hook *hook;
        std::uint32_t back, stack_pointer, pointer;
    };
    // The state at one instruction, to see whether the call comes back to it.
    struct Snapshot {
        std::uint32_t pc;
        std::uint64_t until; // the count of instructions up to which it is looked for
        std::vector<std::uint64_t> slots;
        std::vector<std::uint8_t> memory;
    };
    // The memory before and after `prepare`, in the last call of the fixed class.
    struct Prepared {
        std::vector<std::uint8_t> arguments, memory;
        std::uint64_t instructions = 0;
    };
    enum class Phase { launching, before, inside, after };

    // machine.cpp
    void reset(const std::uint8_t *frame);
    void prepare();
    void run_harness();
    void run(std::uint32_t function, Phase phase);
    void fail(const char *kind, std::uint64_t number = 0, std::string message = {});
    std::uint64_t word_of(std::size_t place) const;
    std::vector<std::uint32_t> callers() const override;
    const Window &window_at(std::uint32_t address) const override
    {
        return windows_[address >> window_bits];
    }
    void cross_phase_boundary(std::uint32_t pc);
    void cross_trace_boundary(std::uint32_t pc);
    std::vector<std::uint8_t> copy_of_memory(bool (*wanted)(const Region &)) const;
    bool may_go_on(std::uint32_t pc);
    void refill_registers();

    // machine_wires.cpp
    void begin_signals(std::uint32_t pc);
    void observe_signals(std::uint32_t pc, const Instruction &instruction);
    unsigned weigh(std::size_t beat, unsigned usual);

    // marks.cpp
    void mark_bytes();
    bool has_hook(std::uint32_t pc) const;
    std::uint32_t hooked_pointer(const HookedCall &call);
    void apply_hooks(std::uint32_t pc);
    void apply(const HookedCall &call);

    // machine_step.hpp
    const Instruction *decoded(std::uint32_t pc);
    bool arrive(std::uint32_t pc);
    void begin();
    void skip(std::uint32_t pc, const Instruction &instruction);
    void leave(std::uint32_t next);
    void retire();
    void sample(std::uint32_t pc, std::uint32_t bus, unsigned address, unsigned data);
    std::uint8_t *bytes_at(std::uint64_t address, unsigned size, bool write);
    void note_stack(std::uint32_t address);
    void note_register(std::uint64_t address, unsigned size);
    void note_access(std::uint32_t address, std::uint64_t value, bool write);
    std::uint64_t value_of(const Source &source) const;

    // interpreter.cpp
    void interpret();
    template <bool Plain> std::uint64_t run_instruction(const Instruction &instruction);
    std::uint32_t run_plainly(std::uint32_t pc);
    template <bool Accesses, bool Plain = false> bool evaluate(const Instruction &instruction);
    void preview(const Instruction &instruction);

    // hooks.cpp
    void open_unicorn();
    void map(std::uint32_t start, std::size_t size, std::uint32_t rights);
    std::uint64_t read(int reg, unsigned shift = 0) const;
    std::uint64_t read_slot(Slot slot) const;
    const Instruction *decode(std::uint32_t pc);
    void launch();
    void step(std::uint32_t pc);
    void skip_until(std::uint32_t pc);
    void track(std::uint32_t pc, const Instruction &instruction, bool runs);
    void stand_in();
    void audit();
    void access(bool write, std::uint64_t address, unsigned size, std::uint64_t value);

    // board.cpp
    std::uint64_t probed_cycle() const { return std::max(next_free_cycle_, began_); }
    void probe_sample(std::uint32_t pc, unsigned address, unsigned data);
    template <class Do> void on_bus(std::uint32_t address, Do access);

    static std::uint64_t on_read(uc_engine *, std::uint64_t offset, unsigned, void *bus);
    static void on_write(uc_engine *, std::uint64_t offset, unsigned, std::uint64_t value,
                         void *bus);
    static void on_trap(uc_engine *engine, std::uint32_t, void *self);
    static void on_code(uc_engine *, std::uint64_t pc, std::uint32_t, void *self);
    static void on_memory(uc_engine *, uc_mem_type type, std::uint64_t address, int size,
                          std::int64_t value, void *self);
    static bool on_invalid(uc_engine *, uc_mem_type type, std::uint64_t address, int, std::int64_t,
                           void *self);

    const Unicorn uc_;
    const Core core_;
    const Layout layout_;
    Code code_;
    std::vector<std::shared_ptr<void>> pages_;
    uc_engine *engine_ = nullptr;
    uc_context *reset_context_ = nullptr;
    std::array<Window, window_count> windows_;
    Window *stack_ = nullptr;
    const Region *stack_region_ = nullptr;
    std::vector<std::uint64_t> initial_slots_;
    std::optional<std::uint32_t> unlifted_;
    std::uint32_t stack_used_ = 0, prepare_stack_used_ = 0, lowest_ = 0;
    const bool has_registers_ = !layout_.random_registers.empty();
    std::uint64_t longest_run_ = 0;
    Prepared prepared_;
    Rows rows_{portable_lanes[core_.word == 8], core_.word}; // of one lane, for the datapath
    std::optional<Datapath> datapath_;
    Peripherals peripherals_;
    std::array<Bus, 2> buses_ = {
        {{first_peripheral, 0x2000'0000, {}}, {0xE000'0000, 0x10'0000, {}}}};
    Probe probe_;
    bool probing_ = false, pausing_ = false;
    std::uint64_t began_ = 0;           // the cycle in which the current instruction began
    std::uint64_t next_free_cycle_ = 0; // the first cycle after the probe's last sample

    // The state of one call.
    CallOptions options_;
    Tally tally_;
    std::optional<Fault> fault_;
    bool interpreting_ = false, halted_ = false, timing_ = false, counting_ = false,
         tracing_ = false, traced_ = false, thumb_ = false, in_it_ = false,
         condition_passed_ = true, auditing_ = false;
    std::uint8_t it_ = 0; // the IT state of the next instruction
    Phase phase_ = Phase::before, launched_ = Phase::before;
    std::uint32_t function_ = 0;       // the address at which launch() starts
    std::uint32_t boundary_ = 0;       // the address at which the phase changes
    std::uint32_t trace_boundary_ = 0; // the address at which tracing may begin or end
    std::uint32_t traced_function_calls_ = 0, traced_sp_ = 0;
    std::uint32_t pc_ = 0, next_ = 0, entry_sp_ = 0;
    std::uint64_t executed_ = 0, samples_ = 0;
    std::uint64_t stop_at_ = 0; // the count of instructions after which may_go_on() is asked
    std::optional<Snapshot> snapshot_;
    std::vector<HookedCall> hooked_calls_;
    bool hooking_ = false;
    unsigned accessed_registers_ = 0; // a bit for each random register that is to be refilled
    const Instruction *current_ = nullptr;
    std::vector<Call> calls_; // the call stack, above a sentinel that never returns
    Clock clock_;
    // The interpreter's state. In Unicorn, it has only what an instruction's steps read and give.
    std::array<std::uint64_t, max_slots> slots_ = {};
    std::array<std::uint64_t, max_registers> registers_ = {}; // as the leakage model last saw them
    std::array<Access, 64> accesses_ = {};
    std::size_t accessed_ = 0;
    Wires wires_;
    std::optional<WireState> wire_state_; // while a wiring is followed
};

} // namespace leakbench
