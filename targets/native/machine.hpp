// One emulated core, which calls a function and records its leakage through Unicorn's hooks.
//
// A machine belongs to one thread at a time. Every call starts from the same registers and memory,
// so a trace depends on its frame alone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "model.hpp"
#include "unicorn.hpp"

namespace leakbench
{

// Unicorn's numbers for a core and its registers.
struct Core {
    int arch, mode, model;
    std::vector<int> registers;
    int program_counter, stack_pointer, link, first_argument;
    int it_register; // holds the state of an IT block, under `it_bits`
    std::uint32_t it_bits;
    std::uint32_t code_bit; // set in the address of a call or return
    std::uint32_t trap;     // an instruction that raises an exception
};

// Memory is cut into windows of 32 MiB, each with at most one region that the code may touch.
constexpr unsigned window_bits = 25;

enum class Use { code, data, stack, argument };

struct Region {
    Use use;
    std::uint32_t start;
    std::vector<std::uint8_t> contents;
    std::size_t frame_offset; // of an argument
};

struct Layout {
    std::vector<Region> regions;
    std::uint32_t invoke, table; // the harness, and its argument
    std::uint32_t entry;         // the trace runs from here until that call returns
    std::uint32_t halt;          // the harness returns here
    std::uint32_t stack_limit;   // bytes that the traced call may use
    std::size_t max_samples;
    std::uint64_t max_instructions;
};

struct Instruction {
    std::uint8_t size = 0;
    std::uint8_t conditional = 0; // for an IT instruction: how many it governs
    std::vector<Beat> beats;      // none: the core would refuse it
};

using Decoder = std::function<Instruction(std::uint32_t address)>;

struct Fault {
    // read, write, unaligned, fetch, refused, stopped, unmodelled, long or endless
    std::string kind;
    std::uint32_t pc;
    std::uint64_t number; // the address; or the samples of a long trace
    std::string message;
    std::vector<std::uint32_t> trail; // the fetch addresses so far
};

// Traces, one after another. `fetch` and `bus` are the addresses behind `control` and `address`.
struct Recording {
    std::vector<std::int64_t> starts{0};
    std::size_t used = 0, capacity = 0;
    std::unique_ptr<std::uint32_t[]> fetch, bus;
    std::unique_ptr<std::uint16_t[]> control, address, data, power;
    std::vector<std::uint64_t> digests; // of all that each audited call read

    explicit Recording(std::size_t samples);
};

class Machine
{
public:
    Machine(const std::string &library, Core core, Layout layout, Decoder decoder);
    ~Machine();
    Machine(const Machine &) = delete;
    Machine &operator=(const Machine &) = delete;

    // Call the function on `frame`, in place, and append its trace, but for `power`, to `into`,
    // which must have room(). An audit also checks every register after every instruction.
    std::optional<Fault> call(std::uint8_t *frame, Recording &into, bool audit);

    std::size_t room() const { return layout_.max_samples; }
    std::uint32_t stack_used() const { return stack_used_; }

private:
    struct Window {
        std::uint32_t start = 0, size = 0;
        std::uint8_t *bytes = nullptr;
        bool writable = false;
    };
    enum class Phase { launching, before, tracing, after };

    void map(std::uint32_t start, std::size_t size, std::uint32_t rights);
    void reset(const std::uint8_t *frame);
    void fail(const char *kind, std::uint64_t number = 0, std::string message = {});
    std::uint64_t read(int reg) const;
    const Instruction *decode(std::uint32_t pc);
    const Instruction *decoded(std::uint32_t pc);
    void skip_until(std::uint32_t pc);
    void cross(std::uint32_t pc);
    void audit();
    void retire();
    void sample(std::uint32_t pc, std::uint32_t bus, unsigned address, unsigned data);
    void step(std::uint32_t pc);
    void access(bool write, std::uint32_t address, unsigned size, std::uint64_t value);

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
    uc_context *fresh_ = nullptr;
    std::array<Window, 1 << (32 - window_bits)> windows_;
    Window *stack_ = nullptr;
    const Region *stack_region_ = nullptr;
    std::uint32_t code_start_ = 0;
    std::vector<std::unique_ptr<Instruction>> code_; // by halfword
    std::uint32_t stack_used_ = 0, lowest_ = 0;

    // The state of one call.
    Recording *out_ = nullptr;
    std::optional<Fault> fault_;
    bool halted_ = false, audit_ = false, in_it_ = false;
    Phase phase_ = Phase::before;
    std::uint32_t boundary_ = 0; // the address at which the phase changes
    std::uint32_t pc_ = 0, entry_sp_ = 0;
    std::uint32_t it_left_ = 0, it_next_ = 0;
    std::uint64_t executed_ = 0, samples_ = 0, digest_ = 0;
    const Instruction *current_ = nullptr;
    std::array<std::uint64_t, max_registers> registers_ = {};
    std::array<Access, 64> accesses_ = {};
    std::size_t accessed_ = 0;
    Wires wires_;
};

} // namespace leakbench
