// Counts, by class, the bits of every value and transition in a core, and scores the differences.
//
// A site is the k-th run of an instruction in a call. A probe is one test of its wiring at one
// site, after one partner. Each call adds to a probe at most once, and all sums are exact, so
// neither the engine nor the order of the calls changes a score.
#pragma once

#include <unordered_set>

#include "datapath.hpp"

namespace leakbench
{

// `Choice` in simulator/probes.py explains the fields.
struct ProbeChoice {
    std::uint64_t part, parts;
    std::vector<std::pair<std::uint32_t, std::uint32_t>> sites;
    bool bit_pairs, keep_words;
    std::size_t window;
    std::unordered_set<std::uint32_t> paired;
    std::size_t most_bytes;
};

// Tells the probes of one site apart. At order 2, `earlier` has the number of the other test in its
// high half and one more than its form in the low, so that it is zero only for a single probe. That
// test ran `distance` instructions before.
struct ProbeKey {
    std::uint32_t test, origin;
    std::uint64_t earlier;
    std::uint32_t distance;

    bool operator==(const ProbeKey &other) const
    {
        return test == other.test && origin == other.origin && earlier == other.earlier &&
               distance == other.distance;
    }
    struct Hash {
        std::size_t operator()(const ProbeKey &key) const
        {
            return lb_mix(lb_mix(std::uint64_t(key.test) << 32 | key.origin) + key.earlier) +
                   key.distance;
        }
    };
};

// The largest scores of a probe. Without a leak, each is a sum of fair signs with unit variance.
struct ProbeScore {
    std::uint32_t address, visit, test, origin, earlier, earlier_form, distance;
    std::uint32_t tests;     // those whose statistic is not the same in all calls
    std::uint32_t low, high; // the two bits that give `pair`
    double bit, weight, pair;
};

// The two words of a probe in one call.
struct ProbeWords {
    std::uint32_t address, visit, test, origin, earlier, earlier_form, distance, call;
    std::uint64_t value, old;
};

class Probes final : public Observer
{
public:
    explicit Probes(ProbeChoice choice);
    Probes(const Probes &) = delete;

    // Begin `count` calls of one class, in the first lanes. `first` is the number of the first.
    void start(Rows &rows, std::size_t count, bool label, std::uint32_t first);
    // Let go of the engine's values.
    void stop();
    void arrive(std::uint32_t pc, const LaneSet &lanes, WireState &state) override;
    bool is_watching() const override { return !current_.empty() || choice_.window; }
    void take(const Reading &reading) override;

    // Return whether it has given up, since its counts would pass `most_bytes`.
    bool is_full() const { return bytes_ > choice_.most_bytes; }
    // Return the probes whose words are not the same in all calls.
    std::vector<ProbeScore> scores() const;
    // Return the number of calls that reached each site.
    std::vector<std::uint32_t> reached() const;

    std::vector<ProbeWords> words; // with `keep_words`

private:
    // The sums of one class: of the Hamming weights, as `Lanes::weight_products` orders them, and
    // for each bit of how often it is set, alone and with each of the `reach` bits below it.
    struct Sums {
        std::uint64_t weights[weight_sums] = {};
        std::vector<std::uint32_t> ones;
    };
    struct Probe {
        ProbeKey key;
        std::uint32_t calls[2] = {};
        std::uint8_t reach = 0;
        // Until they first differ, the words of all calls. A single probe has only the first.
        std::uint64_t constant[2] = {};
        std::unique_ptr<Sums[]> sums;
    };
    struct Site {
        std::vector<Probe> probes;
        // Probes mostly come in the order in which they did before. If paths part, they do not, and
        // a site with many gets an index.
        std::size_t next = 0;
        std::unique_ptr<std::unordered_map<ProbeKey, std::uint32_t, ProbeKey::Hash>> index;
        std::uint32_t calls = 0;
    };
    struct Place {
        Value visits; // of the current calls
        std::vector<std::unique_ptr<Site>> sites;
    };
    struct Current {
        Site *site;
        std::uint32_t visit;
        LaneSet lanes;
    };

    bool is_chosen(std::uint32_t pc, std::uint32_t visit) const;
    std::size_t index_of(Site &site, const ProbeKey &key);
    Probe &find(Site &site, const ProbeKey &key, unsigned reach);
    void add(ProbeKey key, const Value &origin, unsigned reach, const Value &a, const Value &b,
             const LaneSet &lanes);
    void add_words(Probe &probe, std::uint64_t a, std::uint64_t b, std::uint32_t calls);
    void add_to_sums(Probe &probe, bool label, std::uint64_t a, std::uint64_t b,
                     std::uint32_t calls);
    void add_rows(Probe &probe, const Value &a, const Value &b, const LaneSet &lanes);
    void begin_sums(Probe &probe);
    std::uint32_t *ones_for(Sums &sums, unsigned width, unsigned reach);

    ProbeChoice choice_;
    std::unordered_map<std::uint32_t, Place> places_;
    std::size_t bytes_ = 0;

    Rows *rows_ = nullptr;
    LaneSet calls_ = {}, all_ = {}, group_ = {};
    bool label_ = false;
    std::uint32_t first_ = 0, pc_ = 0;
    WireState *state_ = nullptr;
    std::vector<Current> current_;
};

// Return the index in `Sums::ones` of the first count of a bit.
inline std::size_t first_count(std::size_t bit, std::size_t reach)
{
    const std::size_t short_rows = std::min(bit, reach);
    return short_rows * (short_rows + 1) / 2 + (bit - short_rows) * (reach + 1);
}

} // namespace leakbench
