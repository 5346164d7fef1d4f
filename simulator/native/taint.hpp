// Secret tracking, bit by bit, through registers, flags and memory. docs/method.md describes it.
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

// All as in simulator/isa/flow.py.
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
    std::vector<std::uint8_t> words; // that it moves, in the order of their addresses
    bool extends_sign = false, interleaves = false, merges = false;
    std::vector<std::uint8_t> condition; // flags: of an A32 instruction, or of the block of an IT
    Leak if_conditional = Leak::none;
    bool flags_outside_it = false; // in an IT block, it sets none

    std::vector<std::uint8_t> inputs, outputs; // of the steps
    void index();
};

// The secret bits of a word, and the set of arguments that they came from.
struct Shade {
    std::uint64_t bits = 0, origins = 0;
};

class Shadow
{
public:
    Shade get(std::uint32_t address);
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

// An instruction, what it leaks, whether that is through its condition, and the calls that led
// there.
using Site = std::tuple<std::uint32_t, int, bool, std::vector<std::uint32_t>>;

struct Secret {
    std::uint32_t start, size;
    std::uint64_t origins;
};

// What a tracker needs to see of the machine.
class Observed
{
public:
    virtual std::uint64_t word_of(std::size_t place) const = 0;
    virtual std::vector<std::uint32_t> callers() const = 0;

protected:
    ~Observed() = default;
};

class Tracker
{
public:
    // Applied in order before `prepare`, and before the call. One with no origins clears.
    std::vector<Secret> before_prepare, before_call;
    std::uint64_t marked_origin = 0; // of what the code itself marks as secret

    // Gathered over all calls, while `reporting`.
    std::map<Site, std::uint64_t> findings;              // with the origins of each
    std::map<std::uint32_t, std::uint32_t> declassified; // each call, with its reason's address
    std::uint64_t origins_read = 0;
    bool reporting = false;

    std::uint8_t secret_bits(std::uint32_t address)
    {
        return std::uint8_t(memory_.get(address).bits);
    }
    void forget() { memory_ = {}; }
    void start(const std::vector<Secret> &secrets);
    void mark(std::uint32_t start, std::uint64_t size, std::uint64_t origins)
    {
        memory_.fill(start, size, origins);
    }

    // An instruction is entered, whether or not it runs. One that runs then has its accesses, and
    // is left.
    void enter(const Observed &machine, std::uint32_t pc, const Flow &flow, bool in_it,
               bool opens_it, bool runs);
    void access(std::uint32_t address, unsigned size);
    void leave(const Observed &machine);

private:
    void report(const Observed &machine, Leak leak, bool conditional, std::uint64_t origins);
    void run(const Observed &machine);
    void load(const Observed &machine);
    void store();
    bool kept(std::uint8_t slot) const;
    void obscure();

    std::array<Shade, 256> slots_ = {};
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
