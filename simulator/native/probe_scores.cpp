// Scores the difference between the classes in each probe's sums.
#include <cmath>

#include "probes.hpp"

namespace leakbench
{
namespace
{

// Scores statistics of the same calls, and counts those that vary.
struct Scorer {
    double calls[2];
    std::uint32_t tests = 0;

    // Return |sum of s (x - mean)| / sqrt(sum of (x - mean)^2), where s is -1 in one class and 1 in
    // the other. Given all x, and with classes from a fair coin, that is a sum of fair signs.
    double operator()(double fixed, double random, double squares)
    {
        const double total = fixed + random, mean = total / (calls[0] + calls[1]);
        const double spread = squares - total * mean;
        if (spread <= 1e-3 + 1e-12 * squares) { // less is an error of rounding
            return 0;
        }
        tests++;
        return std::abs(random - fixed - mean * (calls[1] - calls[0])) / std::sqrt(spread);
    }
};

// Score the product of two Hamming weights, each less its mean over both classes.
double centred_product(Scorer &score, const std::uint64_t *fixed, const std::uint64_t *random)
{
    enum { x, xx, y, yy, xy, xxy, xyy, xxyy };
    const long double n = score.calls[0] + score.calls[1];
    auto all = [=](int k) { return static_cast<long double>(fixed[k] + random[k]); };
    const long double a = all(x) / n, b = all(y) / n;
    auto products = [=](const std::uint64_t *own, double calls) {
        return double(own[xy] - b * own[x] - a * own[y] + calls * a * b);
    };
    const long double squares = all(xxyy) - 2 * b * all(xxy) - 2 * a * all(xyy) + b * b * all(xx) +
                                a * a * all(yy) + 4 * a * b * all(xy) - 3 * n * a * a * b * b;
    return score(products(fixed, score.calls[0]), products(random, score.calls[1]),
                 double(squares));
}

// Score each bit, and the XOR of each two bits that were counted together.
void score_bits(Scorer &score, const std::vector<std::uint32_t> &fixed,
                const std::vector<std::uint32_t> &random, unsigned reach, ProbeScore &best)
{
    const std::size_t size = std::max(fixed.size(), random.size());
    auto count = [](const std::vector<std::uint32_t> &ones, std::size_t at) {
        return at < ones.size() ? double(ones[at]) : 0;
    };
    double alone[64][2];
    bool varies[64];
    for (unsigned bit = 0; bit < 64 && first_count(bit, reach) < size; bit++) {
        const unsigned lowest = bit - std::min(bit, reach), before = score.tests;
        const std::size_t row = first_count(bit, reach) - lowest;
        double *own = alone[bit];
        own[0] = count(fixed, row + bit), own[1] = count(random, row + bit);
        best.bit = std::max(best.bit, score(own[0], own[1], own[0] + own[1]));
        varies[bit] = score.tests > before;
        for (unsigned other = lowest; varies[bit] && other < bit; other++) {
            const double a = own[0] + alone[other][0] - 2 * count(fixed, row + other),
                         b = own[1] + alone[other][1] - 2 * count(random, row + other);
            if (const double size = varies[other] ? score(a, b, a + b) : 0; size > best.pair) {
                best.pair = size, best.low = other, best.high = bit;
            }
        }
    }
}

} // namespace

std::vector<ProbeScore> Probes::scores() const
{
    std::vector<ProbeScore> found;
    auto add = [&](std::uint32_t pc, std::uint32_t visit, const Probe &probe) {
        const auto &[test, origin, earlier, distance] = probe.key;
        const std::uint64_t *fixed = probe.sums[0].weights, *random = probe.sums[1].weights;
        Scorer score{{double(probe.calls[0]), double(probe.calls[1])}};
        ProbeScore best{};
        best.address = pc, best.visit = visit, best.test = test, best.origin = origin;
        best.earlier = std::uint32_t(earlier >> 32), best.earlier_form = std::uint32_t(earlier);
        best.distance = distance;
        best.weight =
            earlier ? centred_product(score, fixed, random)
                    : score(double(fixed[0]), double(random[0]), double(fixed[1] + random[1]));
        score_bits(score, probe.sums[0].ones, probe.sums[1].ones, probe.reach, best);
        if ((best.tests = score.tests)) {
            found.push_back(best);
        }
    };
    for (const auto &[pc, place] : places_) {
        for (std::uint32_t visit = 0; visit < place.sites.size(); visit++) {
            for (std::size_t i = 0; place.sites[visit] && i < place.sites[visit]->probes.size();
                 i++) {
                if (const Probe &probe = place.sites[visit]->probes[i]; probe.sums) {
                    add(pc, visit, probe);
                }
            }
        }
    }
    return found;
}

} // namespace leakbench
