// Describes a core and the memory of a call, for every engine.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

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
    int program_counter;
    int status;                                      // Arm's register with the flags; else 0
    std::size_t stack_pointer, link, first_argument; // by their index in `registers`
    std::uint32_t code_bit;                          // the Thumb bit, if the harness is Thumb code
    std::uint32_t trap;                              // an instruction that raises an exception
    bool aligned_only;                               // every access must be aligned to its size
};

// Memory is cut into windows of 32 MiB, each with at most one region that the code may touch.
constexpr unsigned window_bits = 25, window_count = 1 << (32 - window_bits);
constexpr std::uint32_t nowhere = 1; // no instruction is at an odd address

enum class Use { code, data, stack, argument, code_and_data };

struct Region {
    Use use;
    std::uint32_t start;
    std::vector<std::uint8_t> contents;
    std::size_t frame_offset; // where in a frame an argument's bytes are

    bool is_code() const { return use == Use::code || use == Use::code_and_data; }
    bool is_static_data() const { return use == Use::data || use == Use::code_and_data; }
};

// Says what becomes public when a function is called or returns. The class Hook of
// targets/toolchain/declassify.py explains the fields.
struct Hook {
    std::uint32_t entry, address;
    bool at_call;
    unsigned result_words;
    std::vector<std::pair<std::uint32_t, std::uint32_t>> ranges;
    int pointer_register; // negative if the pointer is on the stack
    unsigned stack_word;
};

// A register of 32 bits that holds a new random word after each access. `state` is the address of
// its generator's state.
struct RandomRegister {
    std::uint32_t address, state;

    bool overlaps(std::uint64_t start, unsigned size) const
    {
        return start < std::uint64_t(address) + 4 && start + size > address;
    }
};

// The memory of a call, and the addresses of the functions that an engine must recognise.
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
    std::uint64_t max_instructions;
    std::uint32_t class_at; // where `prepare` finds the call's class
    std::vector<Hook> hooks;
    std::vector<RandomRegister> random_registers;
    // The starts and sizes of the static data that each call sets anew, and so is no state.
    std::vector<std::pair<std::uint32_t, std::uint32_t>> transient;
};

// The samples of a trace that are kept, from `first` up to `end`. A trace of over `most` is a
// fault.
struct Segment {
    std::size_t first = 0, end = 0, most = 0;
};

// Return the little-endian number in 1, 2, 4 or 8 bytes.
inline std::uint64_t load_bytes(const void *from, unsigned size)
{
    auto as = [from](auto value) {
        std::memcpy(&value, from, sizeof value);
        return std::uint64_t(value);
    };
    return size == 4   ? as(std::uint32_t{})
           : size == 2 ? as(std::uint16_t{})
           : size == 1 ? as(std::uint8_t{})
                       : as(std::uint64_t{});
}

inline void store_bytes(void *to, unsigned size, std::uint64_t value)
{
    auto put = [to](auto narrow) { std::memcpy(to, &narrow, sizeof narrow); };
    size == 4   ? put(std::uint32_t(value))
    : size == 2 ? put(std::uint16_t(value))
    : size == 1 ? put(std::uint8_t(value))
                : put(value);
}

} // namespace leakbench
