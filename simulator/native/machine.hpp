// A Machine emulates one core. It calls a function, and records its leakage or counts its cycles
// through Unicorn's hooks.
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

#include "clock.hpp"
#include "model.hpp"
#include "taint.hpp"
#include "unicorn.hpp"

namespace leakbench
{

// A word of a core's registers: Unicorn's number, and where the word begins in a wider register.
struct Register {
    int number;
    unsigned shift;
};

// Describes a core and its registers by Unicorn's constants.
struct Core {
    int arch, mode, model;
    unsigned word; // in bytes
    std::vector<Register> registers;
    std::vector<std::pair<int, std::uint64_t>> setup; // registers to write after a reset
    int program_counter, stack_pointer, link, first_argument;
    int status;             // Arm's CPSR, with the flags and the IT state; else 0
    std::uint32_t code_bit; // the Thumb bit, set in the address of a call or return
    std::uint32_t trap;     // an instruction that raises an exception
    bool aligned_only;      // every access must be aligned to its size
};

// Memory is cut into windows of 32 MiB, each with at most one region that the code may touch.
constexpr unsigned window_bits = 25;

enum class Use { code, data, stack, argument, code_and_data };

struct Region {
    Use use;
    std::uint32_t start;
    std::vector<std::uint8_t> contents;
    std::size_t frame_offset; // where in a frame an argument's bytes are
};

// The memory of a call, and the addresses of the functions that the machine must recognise.
struct Layout {
    std::vector<Region> regions;
    std::uint32_t invoke, table;        // the harness's lb_invoke, and its table of pointers
    std::uint32_t prepare;              // if not 0, is called first with the same table
    std::uint32_t declassify, classify; // mark a pointer's bytes as public, or as secret
    std::uint32_t entry;                // the function under test
    std::uint32_t traced_function;      // `entry`, or a function that it calls
    std::uint32_t traced_call;          // which call of it is traced, from 1
    std::uint32_t halt;                 // the harness returns here
    std::uint32_t stack_limit;          // bytes that the traced call may use
    std::size_t max_samples;
    std::uint64_t max_instructions;
};

// A decoded instruction, from simulator/isa/instruction.py.
struct Instruction {
    std::uint8_t size = 0;
    std::uint8_t it_length = 0; // for an IT instruction: the instructions in its block
    std::uint8_t condition = 0; // of an A32 instruction
    std::uint8_t alignment = 1; // of its first access
    bool calls = false;
    std::vector<Beat> beats; // empty if the core would refuse the instruction
    Timing timing;
    Flow flow;
    mutable unsigned audits = 0;
    mutable bool followed = false; // it has run while a tracker was reporting
    mutable bool reached = false;  // it has run inside a timed call
};

using Decoder = std::function<Instruction(std::uint32_t address, bool thumb)>;

struct Fault {
    // read, write, unaligned, fetch, refused, stopped, unmodelled, long, endless or untraced
    std::string kind;
    std::uint32_t pc;
    std::uint64_t number; // the address; or the samples of a long trace
    std::string message;
    std::vector<std::uint32_t> callers; // the calls that led there, outermost first
    bool preparing;
};

// Holds traces, one after another. `fetch` and `bus` are the instruction and data addresses from
// which the channels `control` and `address` are computed.
struct Recording {
    std::vector<std::int64_t> starts{0};
    std::size_t used = 0, capacity = 0;
    std::unique_ptr<std::uint32_t[]> fetch, bus;
    std::unique_ptr<std::uint16_t[]> control, address, data, power;

    explicit Recording(std::size_t samples);
};

// Says what to observe of a call.
struct CallOptions {
    Recording *into = nullptr; // gets the trace, except `power`; needs room for max_samples()
    bool whole = false;        // observe the whole call, not only the traced function
    bool audit = false;        // check the decoder's account of each instruction, and make a digest
    bool timed = false;
    Tracker *tracker = nullptr;
    bool keep_static_data = false; // static data and its taint stay as the last call left them
};

// The totals of one call.
struct Tally {
    std::uint64_t digest = 0; // a hash of all values that an audited call read
    std::uint64_t cycles = 0, instructions = 0;
    std::uint64_t preparing = 0;        // instructions of `prepare`
    std::uint64_t new_instructions = 0; // instructions that no timed call had run before
};

// Callbacks that read and write the registers of a chip's peripherals, by address.
struct Peripherals {
    std::function<std::uint32_t(std::uint32_t)> read;
    std::function<void(std::uint32_t, std::uint32_t)> write;
};

// Holds a sample for each cycle from `first`, as a scope would see it: the sum of the three
// channels, and the address of the instruction that gave it. Both are 0 in a cycle with no sample.
struct Probe {
    std::uint64_t first = 0;
    std::vector<std::uint16_t> levels;
    std::vector<std::uint32_t> fetch;
};

class Machine final : MachineView
{
public:
    Machine(const std::string &library, Core core, Layout layout, Decoder decoder);
    ~Machine();
    Machine(const Machine &) = delete;
    Machine &operator=(const Machine &) = delete;

    // Call the function on `frame`, in place.
    std::optional<Fault> call(std::uint8_t *frame, const CallOptions &options);

    // Return whether static data differs from its initial value, except in the word at `ignored`.
    bool changed_static_data(std::uint32_t ignored) const;
    const Tally &tally() const { return tally_; }
    // Return the addresses of the instructions that ran while a tracker was reporting.
    std::vector<std::uint32_t> followed() const;
    std::size_t max_samples() const { return layout_.max_samples; }
    std::uint32_t stack_used() const { return stack_used_; }
    std::uint32_t prepare_stack_used() const { return prepare_stack_used_; }

    // From now on, record these cycles in the probe. They count from the start of a timed call, or
    // for a chip from its creation.
    void probe(std::uint64_t first, std::size_t cycles);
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
    static constexpr std::uint32_t nowhere = 1, first_peripheral = 0x4000'0000;

    struct Bus {
        std::uint32_t start, size;
        Machine *machine;
    };
    struct Window {
        std::uint32_t start = 0, size = 0;
        std::uint8_t *bytes = nullptr;
        bool writable = false;
    };
    struct Call {
        std::uint32_t from, back;
    };
    enum class Phase { launching, before, inside, after };

    void map(std::uint32_t start, std::size_t size, std::uint32_t rights);
    void reset(const std::uint8_t *frame, const CallOptions &options);
    void fail(const char *kind, std::uint64_t number = 0, std::string message = {});
    std::uint64_t read(int reg) const;
    std::uint64_t word_of(std::size_t place) const override;
    std::vector<std::uint32_t> callers() const override;
    void run(std::uint32_t function, Phase phase);
    void launch();
    void probe_sample(std::uint32_t pc, unsigned level);
    template <class Do> void on_bus(std::uint32_t address, Do access);
    void track();
    const Instruction *decode(std::uint32_t pc);
    const Instruction *decoded(std::uint32_t pc);
    void skip(std::uint32_t pc, const Instruction &instruction);
    void skip_until(std::uint32_t pc);
    void cross_phase_boundary(std::uint32_t pc);
    void cross_trace_boundary(std::uint32_t pc);
    void begin();
    void audit();
    void retire();
    void sample(std::uint32_t pc, std::uint32_t bus, unsigned address, unsigned data);
    void step(std::uint32_t pc);
    void access(bool write, std::uint64_t address, unsigned size, std::uint64_t value);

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
    const Decoder decoder_;
    std::vector<std::shared_ptr<void>> pages_;
    uc_engine *engine_ = nullptr;
    uc_context *reset_context_ = nullptr;
    std::array<Window, 1 << (32 - window_bits)> windows_;
    Window *stack_ = nullptr;
    const Region *stack_region_ = nullptr;
    std::uint32_t code_start_ = 0;
    using Code = std::vector<std::unique_ptr<Instruction>>; // by halfword
    std::map<std::uint32_t, Code> codes_;                   // by the start of each region
    Code *code_ = nullptr;                                  // the region that ran last
    std::uint32_t stack_used_ = 0, prepare_stack_used_ = 0, lowest_ = 0;
    Peripherals peripherals_;
    std::array<Bus, 2> buses_ = {{{first_peripheral, 0x1000'0000, {}}, {0xE000'E000, 0x1000, {}}}};
    Probe probe_;
    bool probing_ = false, pausing_ = false;
    std::uint64_t began_ = 0;           // the cycle in which the current instruction began
    std::uint64_t next_free_cycle_ = 0; // the first cycle after the probe's last sample

    // The state of one call.
    CallOptions options_;
    Tally tally_;
    std::optional<Fault> fault_;
    bool halted_ = false, timing_ = false, tracing_ = false, traced_ = false, in_it_ = false,
         condition_passed_ = true;
    Phase phase_ = Phase::before, launched_ = Phase::before;
    std::uint32_t function_ = 0;       // the address at which launch() starts
    std::uint32_t boundary_ = 0;       // the address at which the phase changes
    std::uint32_t trace_boundary_ = 0; // the address at which tracing may begin or end
    std::uint32_t traced_function_calls_ = 0, traced_sp_ = 0;
    std::uint32_t pc_ = 0, next_ = 0, entry_sp_ = 0, it_left_ = 0;
    std::uint64_t executed_ = 0, samples_ = 0, sample_limit_ = 0;
    const Instruction *current_ = nullptr;
    std::vector<Call> calls_; // the call stack, above a sentinel that never returns
    Clock clock_;
    std::array<std::uint64_t, max_registers> registers_ = {};
    std::array<Access, 64> accesses_ = {};
    std::size_t accessed_ = 0;
    Wires wires_;
};

} // namespace leakbench
