// The lock-step engine runs up to 256 calls of Thumb code at once, one in each lane, on one path.
//
// Its results equal those of machine.cpp bit for bit, or else it gives up. A lane that leaves the
// path, or does anything that Unicorn might treat differently, is dropped. The caller runs that
// call in Unicorn, which also explains faults. An engine belongs to one thread at a time.
#pragma once

#include <functional>
#include <optional>

#include "lane_memory.hpp"
#include "lanes.hpp"
#include "machine.hpp"

namespace leakbench
{

// Rows are numbered as in simulator/isa/lifting.py: the core's registers, flags, then temporaries.
constexpr std::size_t sp_row = 13, lr_row = 14, first_flag_row = 47, first_temporary_row = 52,
                      no_row = 255;

// The opcodes that follow those of Alu. Where `b` is no_row, that operand is the step's constant.
enum class Opcode : std::uint8_t {
    condition = 32, // to = whether Arm's condition `constant` holds
    load,           // to = `constant` bytes at a
    store,          // `constant` bytes at a = b
    set,            // to = b, in the lanes that run
    set_outside_it, // as `set`, but does nothing in an IT block
    jump,           // to b, where c is not zero
    exchange,       // as `jump`, but b must have the Thumb bit
};

struct LaneStep {
    std::uint8_t opcode, to, a, b, c;
    Lane constant;
};

// An instruction as steps of the engine, from simulator/isa/lifting.py.
struct Lifted {
    std::uint8_t size = 0, alignment = 1;
    std::uint8_t it = 0;     // of an IT instruction: its condition and mask
    std::vector<Beat> beats; // empty if the engine declines the instruction
    std::vector<LaneStep> steps;
};

// Receives one channel's power sums for the next samples, laid out as in analysis/native/sums.hpp.
struct Tile {
    unsigned channel; // control, address, data, power
    std::int64_t *low;
    std::uint64_t *high;
    std::size_t powers, width;
};

// Counts, by class and sample, the calls whose data addresses differ from the reference call's.
// analysis/native/paths.hpp defines the three arrays.
struct Divergence {
    std::vector<std::int32_t> other_address, first_address;
    std::vector<std::int64_t> witness;
};

class LockStep
{
public:
    // `fetch` and `bus` are the reference call's instruction address and data address at each
    // sample. Calls must follow `fetch`, and their data addresses are compared with `bus`.
    LockStep(const Lanes &lanes, Layout layout, bool aligned_only,
             std::function<Lifted(std::uint32_t)> lift, std::vector<std::uint32_t> fetch,
             std::vector<std::uint32_t> bus, std::vector<std::int16_t> noise, std::uint64_t seed);

    // Begin a call for each frame. The frames must stay valid until the calls end, and until
    // `finish` if that is called. Only `finish` changes them.
    void start(std::uint8_t *frames, std::size_t stride, std::size_t count,
               const std::int64_t *traces, const std::uint8_t *labels);
    // Run until the tiles are nearly full or the calls end, and return the samples that they got.
    // From the first lane that is dropped, nothing more is summed.
    std::size_t sum(const std::vector<Tile> &tiles);
    // Run to the end, or to the first lane that is dropped. Return whether `into` has all traces.
    bool record(Recording &into);

    bool ended() const { return ended_; }
    bool all_alive() const { return alive_count_ == n_; }
    std::vector<std::uint8_t> alive() const { return {alive_.begin(), alive_.begin() + count_}; }
    // Write the calls' results back to the frames.
    void finish() { memory_.copy_arguments(); }

    // Valid once the calls have ended with no lane dropped. The divergence is empty if every call
    // had the data addresses of `bus`.
    std::uint32_t stack_used = 0;
    Divergence divergence;
    // Why the last lane was dropped, and at which instruction.
    std::string drop_reason;
    std::uint32_t drop_pc = 0;

private:
    enum class Phase { preparing, before, inside, after };
    struct Accessed {
        const Lane *address, *value;
    };
    struct Rows {
        Row registers[first_flag_row];
        Flags flags;
        Row ge, temporaries[no_row - first_temporary_row];
        Row old[first_flag_row], ports[max_ports], address_wires, bus_wires;
        Row pass, bus, next, members[2], channels[4];
        Noise noise;
    };

    Lane *row(std::size_t number) const { return number == no_row ? nullptr : by_number_[number]; }
    void launch(std::uint32_t function, Phase phase);
    void run(std::size_t room);
    void cross_phase_boundary();
    void cross_trace_boundary();
    const Lifted &lifted();
    void execute(const Lifted &instruction, const Lane *pass, bool in_it);
    void transfer(const LaneStep &step, unsigned alignment, const Lane *pass);
    void jump(const LaneStep &step, const Lane *pass);
    void retire(const Lifted &instruction, const Lane *pass, bool ran);
    void sample(const Lane *bus);
    void compare_addresses(const Lane *bus);
    void add_sample(const Tile &tile, Lane control);
    Lane common_value(const Lane *row, const char *reason, std::optional<Lane> wanted = {});
    void drop(std::size_t lane, const char *reason);

    const Lanes &lanes_;
    const Layout layout_;
    const bool aligned_only_;
    const std::function<Lifted(std::uint32_t)> lift_;
    const std::vector<std::uint32_t> fetch_, bus_;
    const std::vector<std::int16_t> noise_;
    const std::uint64_t seed_;
    LaneMemory memory_;
    std::array<std::vector<std::unique_ptr<Lifted>>, 1 << (32 - window_bits)> code_; // by halfword
    std::unique_ptr<Rows> rows_;
    std::array<Lane *, no_row> by_number_;

    // The state of one run.
    std::size_t count_ = 0, n_ = 0, alive_count_ = 0, samples_ = 0, tile_start_ = 0;
    std::array<std::uint8_t, max_lanes> alive_ = {}, labels_ = {}, address_differed_ = {};
    std::array<std::int64_t, max_lanes> traces_ = {};
    std::size_t in_class_[2] = {};
    // For each class, the range of lane groups that holds it.
    std::pair<std::size_t, std::size_t> span_[2];
    const std::vector<Tile> *tiles_ = nullptr;
    Recording *recording_ = nullptr;
    bool ended_ = true, tracing_ = false, noisy_ = false;
    Phase phase_ = Phase::before;
    std::uint32_t pc_ = 0, next_ = 0, boundary_ = 0, trace_boundary_ = 0,
                  traced_function_calls_ = 0, traced_sp_ = 0, entry_sp_ = 0;
    std::uint64_t executed_ = 0, fetch_wires_ = 0;
    std::uint8_t it_ = 0;
    const LaneStep *jump_ = nullptr;
    std::vector<Accessed> accesses_;
};

} // namespace leakbench
