// Matches modelled cycles to recorded ones, by Viterbi's algorithm within a band.
//
// A path gives each modelled cycle a recorded one. A step of 1 between two of them is what the
// model expects, a step of 0 drops a modelled cycle, and a longer one passes over recorded cycles,
// which are stalls. A cycle's score is its log-likelihood under normal noise of variance 1, less
// that of a prediction of zero, and less `outside`. analysis/warping.py makes the arrays.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace leakbench
{

struct Warp {
    std::size_t traces, cycles, length, steps, width;
    const float *predicted;  // by trace and modelled cycle
    const float *observed;   // by trace and recorded cycle
    const float *seen;       // by recorded cycle: 1, or 0 if it must not count
    const float *outside;    // by recorded cycle: its score if no path covers it
    const float *stalled;    // by modelled cycle: the first trace's level in a stall before it
    const float *costs;      // by modelled cycle and the step to it; infinity ends a row
    const float *given;      // null, or by modelled cycle and place in its band: the score itself
    const std::int64_t *low; // by modelled cycle: the first recorded cycle of its band
};

constexpr float impossible = -1e30f;

// Fill `to` with the elements of `from` that begin at `first`, and with `outside` past its ends.
inline void copy_padded(const float *from, std::size_t size, std::int64_t first, float outside,
                        std::vector<float> &to)
{
    const std::int64_t room = to.size(), begin = std::clamp<std::int64_t>(-first, 0, room),
                       end = std::clamp<std::int64_t>(std::int64_t(size) - first, begin, room);
    std::fill(to.begin(), to.begin() + begin, outside);
    if (begin < end) {
        std::copy(from + first + begin, from + first + end, to.begin() + begin);
    }
    std::fill(to.begin() + end, to.end(), outside);
}

// Fill `gains` with the score of modelled cycle `c` at each place of its band.
inline void match(const Warp &warp, std::size_t c, std::vector<float> &gains)
{
    if (warp.given) {
        std::copy_n(warp.given + c * warp.width, warp.width, gains.begin());
        return;
    }
    std::fill(gains.begin(), gains.end(), 0.f);
    const std::int64_t low = warp.low[c], begin = std::max<std::int64_t>(low, 0),
                       count = std::min<std::int64_t>(low + warp.width, warp.length) - begin;
    if (count <= 0) {
        return;
    }
    float *to = gains.data() + (begin - low), energy = 0;
    for (std::size_t i = 0; i < warp.traces; i++) {
        const float p = warp.predicted[i * warp.cycles + c];
        const float *y = warp.observed + i * warp.length + begin;
        energy += p * p / 2;
        for (std::int64_t w = 0; p != 0 && w < count; w++) {
            to[w] += p * y[w];
        }
    }
    for (std::int64_t w = 0; w < count; w++) {
        to[w] = (to[w] - energy - warp.outside[begin + w]) * warp.seen[begin + w];
    }
}

// Fill `to` with the scores of the recorded cycles from `first` on, as stalls of one level.
inline void score_stalls(const Warp &warp, float level, std::int64_t first, std::vector<float> &to)
{
    copy_padded(warp.seen, warp.length, first, 0, to);
    const std::int64_t end = std::min<std::int64_t>(to.size(), std::int64_t(warp.length) - first);
    for (std::int64_t w = std::max<std::int64_t>(-first, 0); w < end; w++) {
        to[w] *= (warp.observed[first + w] - level / 2) * level - warp.outside[first + w];
    }
}

// Take a step from the scores `from` wherever that is better, and add one more stall to `gains`.
inline void try_step(std::size_t width, const float *__restrict from, const float *__restrict stall,
                     float cost, std::int32_t step, float *__restrict gains,
                     float *__restrict scores, std::int32_t *__restrict steps)
{
    for (std::size_t w = 0; w < width; w++) {
        const float score = from[w] + gains[w] - cost, best = scores[w];
        const std::int32_t better = -std::int32_t(score > best); // a mask, so that this vectorises
        steps[w] = (step & better) | (steps[w] & ~better);
        scores[w] = score > best ? score : best;
        gains[w] += stall[w];
    }
}

// Replace `scores`, which rate the places of the first modelled cycle, by those of the best path to
// each place of the last. Write the best path of all to `path`, unless that is null.
inline void find_path(const Warp &warp, float *scores, std::int64_t *path)
{
    const std::size_t width = warp.width, reach = warp.steps - 1;
    std::vector<float> gains(width), before(width + reach), stalls(width + reach);
    std::vector<std::int32_t> steps(width);
    std::vector<std::uint8_t> taken(path ? warp.cycles * width : 0);
    match(warp, 0, gains);
    std::transform(scores, scores + width, gains.begin(), scores, std::plus<>());
    for (std::size_t c = 1; c < warp.cycles; c++) {
        const std::int64_t first = warp.low[c] - std::int64_t(reach);
        const float *costs = warp.costs + c * warp.steps;
        copy_padded(scores, width, first - warp.low[c - 1], impossible, before);
        if (!warp.given && costs[2] < -impossible) {
            score_stalls(warp, warp.stalled[c], first, stalls);
        }
        match(warp, c, gains);
        for (std::size_t w = 0; w < width; w++) {
            scores[w] = before[w + reach] - costs[0], steps[w] = 0;
        }
        for (std::size_t step = 1; step <= reach && costs[step] < -impossible; step++) {
            try_step(width, before.data() + reach - step, stalls.data() + reach - step, costs[step],
                     std::int32_t(step), gains.data(), scores, steps.data());
        }
        if (path) {
            std::copy(steps.begin(), steps.end(), taken.begin() + c * width);
        }
    }
    std::int64_t at = std::max_element(scores, scores + width) - scores + warp.low[warp.cycles - 1];
    for (std::size_t c = warp.cycles; path && c--;) {
        path[c] = at;
        at -= taken[c * width + std::clamp<std::int64_t>(at - warp.low[c], 0, width - 1)];
    }
}

} // namespace leakbench
