#include "probes.hpp"

#include <algorithm>

namespace leakbench
{

// So few lanes are quicker to count one by one than as planes of bits.
constexpr std::size_t few_lanes = 12;
constexpr std::size_t few_probes = 64; // of a site, which are searched without an index

// Call visit(number, lanes) for each number that a value has in some lanes.
template <class Do>
static void each_number(const Rows &rows, const Value &value, LaneSet left, Do visit)
{
    while (any(left)) {
        const std::uint64_t number = rows.get(value, first_lane(left));
        const LaneSet others = rows.differing(value, number, left);
        visit(number, left ^ others);
        left = others;
    }
}

Probes::Probes(ProbeChoice choice) : choice_(std::move(choice))
{
    std::sort(choice_.sites.begin(), choice_.sites.end());
}

void Probes::start(Rows &rows, std::size_t count, bool label, std::uint32_t first)
{
    rows_ = &rows, label_ = label, first_ = first;
    calls_ = first_lanes(count), all_ = first_lanes(rows.all);
}

void Probes::stop()
{
    for (auto &[pc, place] : places_) {
        place.visits = Value();
    }
}

bool Probes::is_chosen(std::uint32_t pc, std::uint32_t visit) const
{
    const auto &sites = choice_.sites;
    return sites.empty() ? lb_mix(std::uint64_t(pc) << 32 | visit) % choice_.parts == choice_.part
                         : std::binary_search(sites.begin(), sites.end(), std::pair(pc, visit));
}

void Probes::arrive(std::uint32_t pc, const LaneSet &lanes, WireState &state)
{
    Place &place = places_[pc];
    pc_ = pc, group_ = lanes, state_ = &state;
    current_.clear();
    each_number(*rows_, place.visits, lanes & calls_, [&](std::uint64_t number, LaneSet there) {
        const auto visit = std::uint32_t(number);
        if (!is_full() && is_chosen(pc, visit)) {
            place.sites.resize(std::max<std::size_t>(place.sites.size(), visit + 1));
            std::unique_ptr<Site> &site = place.sites[visit];
            site = site ? std::move(site) : std::make_unique<Site>();
            site->calls += std::uint32_t(count_of(there));
            current_.push_back({site.get(), visit, there});
        }
    });
    const Rows::Widened whole(*rows_);
    const Value ran = any(lanes ^ all_) ? rows_->mask(lanes) : Value(rows_->ones());
    place.visits = rows_->combine(Op::subtract, place.visits, ran);
    if (const auto visits = rows_->common(place.visits, all_)) {
        place.visits = Value(*visits);
    }
    if (choice_.window) {
        state.recent.emplace_front();
        state.recent.resize(std::min(state.recent.size(), choice_.window + 1));
    }
}

void Probes::take(const Reading &reading)
{
    const std::uint32_t test = reading.test.number;
    if (!choice_.window) {
        const unsigned reach = !choice_.bit_pairs ? 0 : reading.test.is_transition() ? 1 : 63;
        return add({test, 0, 0, 0}, reading.origin, reach, reading.value, reading.old,
                   reading.lanes);
    }
    if (!choice_.paired.count(test)) {
        return;
    }
    const Value word = rows_->combine(Op::bit_xor, reading.value, reading.old);
    std::deque<Wire> &recent = state_->recent;
    for (std::uint32_t distance = 0; !current_.empty() && distance < recent.size(); distance++) {
        for (const Wire::Held &other : recent[distance].held) {
            // Two transitions of one test come in an order that depends on the other lanes.
            if (distance || other.form >> 32 != test) {
                add({test, 0, other.form, distance}, reading.origin, 0, word, other.value,
                    rows_->differing(other.origin, 0, reading.lanes));
            }
        }
    }
    const Value ones(rows_->ones());
    recent.front().hold(*rows_, std::uint64_t(test) << 32 | (reading.form + 1), word, ones,
                        any(reading.lanes ^ group_) ? rows_->mask(reading.lanes) : ones);
}

// Return where a site has a probe, or else where it is to get it.
std::size_t Probes::index_of(Site &site, const ProbeKey &key)
{
    const std::size_t size = site.probes.size();
    if (site.next < size && site.probes[site.next].key == key) {
        return site.next;
    }
    if (!site.index && size > few_probes) {
        site.index = std::make_unique<decltype(site.index)::element_type>();
    }
    if (!site.index) {
        auto same = [&](const Probe &probe) { return probe.key == key; };
        return std::find_if(site.probes.begin(), site.probes.end(), same) - site.probes.begin();
    }
    for (std::size_t at = site.index->size(); at < size; at++) {
        site.index->emplace(site.probes[at].key, std::uint32_t(at));
        bytes_ += 2 * sizeof(ProbeKey);
    }
    const auto found = site.index->find(key);
    return found == site.index->end() ? size : found->second;
}

Probes::Probe &Probes::find(Site &site, const ProbeKey &key, unsigned reach)
{
    const std::size_t at = index_of(site, key);
    if (at == site.probes.size()) {
        bytes_ += 2 * sizeof(Probe); // the vector has room for up to twice as many
        Probe &probe = site.probes.emplace_back();
        probe.key = key, probe.reach = std::uint8_t(reach);
    }
    site.next = (at + 1) % site.probes.size();
    return site.probes[at];
}

// Add two words to a probe of each current site: the sides of a transition, or at order 2 the
// words of two tests.
void Probes::add(ProbeKey key, const Value &origin, unsigned reach, const Value &a, const Value &b,
                 const LaneSet &lanes)
{
    for (const Current &at : current_) {
        each_number(*rows_, origin, lanes & at.lanes, [&](std::uint64_t number, LaneSet some) {
            key.origin = std::uint32_t(number);
            if (choice_.keep_words) {
                return each_lane(some, [&](std::size_t lane) {
                    words.push_back({pc_, at.visit, key.test, key.origin,
                                     std::uint32_t(key.earlier >> 32), std::uint32_t(key.earlier),
                                     key.distance, first_ + std::uint32_t(lane),
                                     rows_->get(a, lane), rows_->get(b, lane)});
                });
            }
            Probe &probe = find(*at.site, key, reach);
            const auto calls = std::uint32_t(count_of(some));
            if (a.is_uniform() && b.is_uniform()) {
                add_words(probe, a.number(), b.number(), calls);
            } else if (a.is(b) && !key.earlier) {
                add_words(probe, 0, 0, calls);
            } else if (calls > few_lanes) {
                add_rows(probe, a, b, some);
            } else {
                each_lane(some, [&](std::size_t lane) {
                    add_words(probe, rows_->get(a, lane), rows_->get(b, lane), 1);
                });
            }
        });
    }
}

std::uint32_t *Probes::ones_for(Sums &sums, unsigned width, unsigned reach)
{
    if (const std::size_t size = first_count(width, reach); size > sums.ones.size()) {
        bytes_ += (size - sums.ones.size()) * sizeof(std::uint32_t);
        sums.ones.reserve(size);
        sums.ones.resize(size);
    }
    return sums.ones.data();
}

void Probes::begin_sums(Probe &probe)
{
    if (!probe.sums) {
        probe.sums = std::make_unique<Sums[]>(2);
        bytes_ += 2 * sizeof(Sums);
        for (const bool label : {false, true}) {
            add_to_sums(probe, label, probe.constant[0], probe.constant[1], probe.calls[label]);
        }
    }
}

// Add some calls that all have the same words.
void Probes::add_words(Probe &probe, std::uint64_t a, std::uint64_t b, std::uint32_t calls)
{
    if (!probe.key.earlier) {
        a ^= std::exchange(b, 0);
    }
    if (!probe.calls[0] && !probe.calls[1]) {
        probe.constant[0] = a, probe.constant[1] = b;
    }
    if (probe.sums || probe.constant[0] != a || probe.constant[1] != b) {
        begin_sums(probe);
        add_to_sums(probe, label_, a, b, calls);
    }
    probe.calls[label_] += calls;
}

static unsigned width_of(std::uint64_t bits)
{
    return bits ? 64 - __builtin_clzll(bits) : 0;
}

LB_HOT void Probes::add_to_sums(Probe &probe, bool label, std::uint64_t a, std::uint64_t b,
                                std::uint32_t calls)
{
    Sums &sums = probe.sums[label];
    const std::uint64_t x = __builtin_popcountll(a), y = __builtin_popcountll(b), word = a ^ b;
    const std::uint64_t terms[weight_sums] = {x,     x * x,     y,         y * y,
                                              x * y, x * x * y, x * y * y, x * x * y * y};
    for (std::size_t k = 0; k < weight_sums; k++) {
        sums.weights[k] += calls * terms[k];
    }
    std::uint32_t *ones = ones_for(sums, width_of(word), probe.reach);
    for (std::uint64_t left = word; left; left &= left - 1) {
        const unsigned bit = __builtin_ctzll(left),
                       lowest = bit - std::min<unsigned>(bit, probe.reach);
        std::uint32_t *own = ones + first_count(bit, probe.reach);
        for (std::uint64_t below = word >> lowest & ~std::uint64_t(0) >> (63 - (bit - lowest));
             below; below &= below - 1) {
            own[__builtin_ctzll(below)] += calls;
        }
    }
}

// Add the calls of many lanes at once.
void Probes::add_rows(Probe &probe, const Value &a, const Value &b, const LaneSet &lanes)
{
    Rows &rows = *rows_;
    const std::size_t calls = count_of(lanes), n = rows.n;
    const Value mask = calls < n ? rows.mask(lanes) : Value(rows.ones());
    auto masked = [&](const Value &value) {
        return rows.spread(rows.select(mask, value, Value()));
    };
    auto weigh = [&](const Value &row, Samples &to) {
        const Distance from_zero{row.words(), nullptr, 0};
        rows.lanes.add_distances(n, &from_zero, 1, no_samples, to);
    };
    begin_sums(probe);
    Sums &sums = probe.sums[label_];
    const Value word = masked(rows.combine(Op::bit_xor, a, b));
    Samples first, second;
    if (probe.key.earlier) {
        weigh(masked(a), first), weigh(masked(b), second);
    } else {
        weigh(word, first);
    }
    rows.lanes.weight_products(n, first, probe.key.earlier ? &second : nullptr, sums.weights);
    BitPlanes planes;
    const std::uint64_t used = rows.lanes.bit_planes(n, word.words(), planes);
    rows.lanes.count_ones(planes, used, probe.reach, ones_for(sums, width_of(used), probe.reach));
    probe.calls[label_] += std::uint32_t(calls);
}

std::vector<std::uint32_t> Probes::reached() const
{
    std::vector<std::uint32_t> calls;
    for (const auto &[pc, place] : places_) {
        for (const std::unique_ptr<Site> &site : place.sites) {
            if (site) {
                calls.push_back(site->calls);
            }
        }
    }
    return calls;
}

} // namespace leakbench
