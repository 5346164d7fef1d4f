// Chooses at run time between the AVX2 and the portable loops. Both give the same bits.
#pragma once

#include <cstdlib>
#include <string_view>

#include "sums.hpp"
#include "sums_avx2.hpp"
#include "warp.hpp"

namespace leakbench
{

// Return whether to use AVX2. This reads the environment, so a Python caller must hold the GIL.
inline bool vectorised()
{
#ifdef LB_AVX2
    const char *portable = std::getenv("LEAKBENCH_PORTABLE");
    return !(portable && std::string_view(portable) == "1") && avx2::supported();
#else
    return false;
#endif
}

template <class T> auto choose_add_powers()
{
#ifdef LB_AVX2
    if (vectorised()) {
        return &avx2::add_powers<T>;
    }
#endif
    return &add_powers<T>;
}

#ifdef LB_AVX2
[[gnu::target("avx2"), gnu::flatten]] inline void find_path_avx2(const Warp &warp, float *scores,
                                                                 std::int64_t *path)
{
    find_path(warp, scores, path);
}
#endif

inline auto choose_find_path()
{
#ifdef LB_AVX2
    if (vectorised()) {
        return &find_path_avx2;
    }
#endif
    return &find_path;
}

} // namespace leakbench
