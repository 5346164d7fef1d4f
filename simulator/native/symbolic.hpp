// Records one call as terms over its inputs, with all that the call reveals and all that decides
// its path. docs/proofs.md says what a solver may conclude from that.
//
// The terms are exact for every input that gives each steering observation the value that it had.
// Like a tracker, a trace knows no instruction set, and follows the steps of lifted instructions.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "footprint.hpp"
#include "machine_view.hpp"
#include "shadow.hpp"

namespace leakbench
{

// simulator/symbolic.py explains these and the next two structs.
enum Origin : std::uint8_t { from_secret = 1, from_public = 2, from_declassified = 4 };
enum Role : std::uint8_t { reveals = 1, steers = 2, declassifies = 4 };
enum Leaf : std::uint8_t { constant_leaf = 32, input_leaf, fresh_leaf };

struct Term {
    std::uint64_t number;
    std::uint32_t a, b, c;
    std::uint8_t op, bits, origins, unused;
};

struct Observation {
    std::uint64_t value, public_hash;
    std::uint32_t term;
    std::uint16_t site;
    std::uint8_t roles, origins;
};

using Ranges = std::vector<std::pair<std::uint32_t, std::uint32_t>>; // starts and sizes

class SymbolicTrace
{
public:
    bool has_variables = false;                // without them, it only observes what is `watched`
    Ranges free_inputs;                        // the public bytes that are variables
    Ranges secret_inputs;                      // secret bytes beyond those that the tracker knows
    Ranges public_inputs;                      // all public bytes, with which `public_hash` begins
    std::unordered_set<std::uint32_t> watched; // instructions that are observed even if constant

    // These describe the last call. Term 0 is the constant zero.
    std::vector<Term> terms;
    std::vector<Observation> observations;
    std::vector<Site> sites;
    std::uint64_t inputs_hash = 0; // of `public_inputs`, as the call found them
    bool cut_short = false;        // a limit was reached, and the rest of the call is missing
    bool marks_vary = false;       // an input decides which bytes are marked secret or public

    // Begin the call. Each byte that is secret in `secrets` when it is first read is a variable.
    // `public_hash` covers what `prepare` has declassified.
    void start(const MachineView &machine, const Core &core, const Layout &layout, Shadow &secrets,
               Footprint &footprint, std::uint64_t public_hash);
    // Follow an instruction, as Tracker::follow does. `values` also has the slots that it writes.
    void follow(std::uint32_t pc, const Instruction &instruction, const std::uint64_t *values,
                bool runs);

    // Give bytes values that no input decides. With no origin, they are constants.
    void renew(std::uint32_t start, std::uint32_t size, std::uint8_t origin);
    std::uint8_t origin_at(std::uint32_t address) { return cell(address).origins; }
    void declassify(std::uint32_t start, std::uint32_t size);
    void declassify_slot(Slot slot, std::uint64_t value);
    void note_mark(Slot slot) { marks_vary |= slots_[slot].unknown != 0; }
    void note_mark_at(std::uint32_t address) { marks_vary |= load(address, 4, 0).unknown != 0; }

    // Return, in ascending order, the terms that these are computed from, themselves included.
    std::vector<std::uint32_t> cone(std::vector<std::uint32_t> roots) const;

private:
    // A word, with the bits of it that an input may change. If there are none, it has no term.
    struct Symbol {
        std::uint64_t value = 0, unknown = 0;
        std::uint32_t term = 0;
        std::uint8_t origins = 0;
    };
    // A byte of memory, which is the byte number `byte` of a term.
    struct Cell {
        std::uint32_t term = 0;
        std::uint8_t byte = 0, unknown = 0, origins = 0;
        bool known = false; // it has been read or written
    };
    using Page = std::array<Cell, 256>;

    // symbolic.cpp
    std::uint32_t add(Term term);
    std::uint32_t constant(std::uint64_t value);
    std::uint32_t term_of(const Symbol &symbol);
    std::uint32_t fresh(std::uint8_t op, std::uint8_t origins, std::uint32_t a, std::uint32_t b);
    Symbol apply(const Step &step, const Symbol &a, const Symbol &b, const Symbol &c);
    Symbol apply(Op op, const Symbol &a, const Symbol &b, const Symbol &c);
    Symbol apply(Op op, const Symbol &a, std::uint64_t b) { return apply(op, a, {b}, {}); }
    Symbol opaque(const Symbol &result, const std::vector<Symbol> &operands);
    void observe(std::uint8_t roles, const Symbol &symbol, Leak leak = Leak::none,
                 bool conditional = false);
    bool follow_condition(const Instruction &instruction, const Symbol &holds);

    // symbolic_memory.cpp
    Cell &cell(std::uint32_t address, bool is_read = true);
    Symbol load(std::uint32_t address, unsigned size, std::uint64_t value);
    Symbol load_at(const Symbol &address, unsigned size, unsigned alignment, std::uint64_t value);
    std::optional<Symbol> look_up(const Symbol &address, std::uint64_t first, std::uint64_t free,
                                  unsigned size, bool &overruns);
    void store(std::uint32_t address, unsigned size, const Symbol &symbol);

    const MachineView *machine_ = nullptr;
    const Layout *layout_ = nullptr;
    Shadow *secrets_ = nullptr;
    Footprint *footprint_ = nullptr;
    unsigned word_ = 4;
    std::uint64_t ones_ = 0;
    Slot stack_pointer_ = 0;
    std::uint32_t pc_ = 0;
    bool is_watched_ = false;
    std::size_t entries_ = 0;       // of tables, that loads have chosen among
    std::uint64_t public_hash_ = 0; // of the public inputs, and of all that was declassified
    std::uint64_t path_hash_ = 0;   // of the steering observations, and the fresh values so far
    std::array<Symbol, max_slots> slots_;
    std::unordered_map<std::uint32_t, Page> pages_;
    std::unordered_map<std::uint64_t, std::uint32_t> constants_;
    std::map<Site, std::uint16_t> site_numbers_;
    std::vector<std::uint32_t> times_watched_; // by site
};

} // namespace leakbench
