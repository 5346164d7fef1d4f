// Tracks secrets bit by bit through registers, flags and memory. docs/method.md describes how.
//
// It knows no instruction set. A decoder gives each instruction a Flow: a few steps on numbered
// slots, which are the core's registers, then flags, then temporaries.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "model.hpp"

namespace leakbench
{

// These enums, slots and structs mirror simulator/isa/flow.py, which explains them.
enum class Op {
    constant,
    copy,
    mix,
    bit_and,
    bit_or,
    bit_xor,
    add,
    subtract,
    multiply,
    shift_left,
    shift_right,
    shift_signed,
    rotate,
    equal,
    less,
    report,
};
enum class Leak { none, branch, address, latency };
enum class Move { none, load, store };
constexpr std::uint8_t first_flag = max_registers, address_slot = 138, target_slot = 139,
                       first_temporary = 140;

struct Step {
    Op op;
    std::uint8_t to, a, b, bits;
    std::uint64_t constant;
};

struct Flow {
    std::vector<Step> steps;
    Move move = Move::none;
    std::vector<std::uint8_t> words; // the slots loaded or stored, in order of address
    bool extends_sign = false, interleaves = false, merges = false;
    std::vector<std::uint8_t> condition; // the flags tested by an A32 instruction or an IT block
    Leak if_conditional = Leak::none;
    bool flags_outside_it = false; // it sets flags only outside an IT block

    // The slots that the steps read and write, except temporaries.
    std::vector<std::uint8_t> inputs, outputs;
    void index(); // fill `inputs` and `outputs`
};

// The secret bits of a word, and the set of arguments that they came from.
struct Taint {
    std::uint64_t bits = 0, origins = 0;
};

// Shadow memory: the taint of every byte, in pages that are allocated when a secret reaches them.
class Shadow
{
public:
    Taint get(std::uint32_t address);
    void set(std::uint32_t address, std::uint8_t bits, std::uint64_t origins);
    void fill(std::uint32_t start, std::uint64_t size, std::uint64_t origins);

private:
    static constexpr std::uint32_t page_size = 1024;
    struct Page {
        std::uint8_t bits[page_size] = {};
        std::uint64_t origins[page_size] = {};
    };
    std::unordered_map<std::uint32_t, Page> pages_;
};

// Identifies a finding: the instruction's address, its Leak, whether it leaks through its
// condition, and the calls that led there.
using Site = std::tuple<std::uint32_t, int, bool, std::vector<std::uint32_t>>;

// A range of memory to mark as coming from `origins`.
struct Secret {
    std::uint32_t start, size;
    std::uint64_t origins;
};

// The part of a machine's state that a tracker reads.
class MachineView
{
public:
    virtual std::uint64_t word_of(std::size_t place) const = 0;
    virtual std::vector<std::uint32_t> callers() const = 0;

protected:
    ~MachineView() = default;
};

// Propagates taint through the instructions that a machine runs, and collects the leaks.
class Tracker
{
public:
    // The ranges to mark, in order, before `prepare` and before the call. One with no origins is
    // made public.
    std::vector<Secret> before_prepare, before_call;
    std::uint64_t marked_origin = 0; // the origin of what the code itself marks as secret

    // Gathered over all calls, while `reporting`.
    std::map<Site, std::uint64_t> findings;              // with the origins of each
    std::map<std::uint32_t, std::uint32_t> declassified; // each call, with its reason's address
    std::uint64_t origins_read = 0;
    bool reporting = false;

    std::uint8_t secret_bits(std::uint32_t address)
    {
        return std::uint8_t(memory_.get(address).bits);
    }
    void clear_memory() { memory_ = {}; }
    void start(const std::vector<Secret> &secrets);
    void mark(std::uint32_t start, std::uint64_t size, std::uint64_t origins)
    {
        memory_.fill(start, size, origins);
    }

    // Call enter() for every instruction, whether or not it runs. For one that runs, then call
    // access() for each memory access, and leave() at its end.
    void enter(const MachineView &machine, std::uint32_t pc, const Flow &flow, bool in_it,
               bool opens_it, bool runs);
    void access(std::uint32_t address, unsigned size);
    void leave(const MachineView &machine);

private:
    void report(const MachineView &machine, Leak leak, bool conditional, std::uint64_t origins);
    void run(const MachineView &machine);
    void load(const MachineView &machine);
    void store();
    bool is_preserved_flag(std::uint8_t slot) const;
    void taint_outputs();

    std::array<Taint, 256> slots_ = {};
    std::array<std::uint64_t, 256> values_ = {};
    Shadow memory_;
    const std::vector<std::uint8_t> *it_condition_ = nullptr;

    // The current instruction.
    const Flow *flow_ = nullptr;
    std::uint32_t pc_ = 0;
    bool in_it_ = false;
    std::uint64_t condition_origins_ = 0;
    std::vector<std::uint32_t> bytes_; // the addresses that it has touched
};

} // namespace leakbench
