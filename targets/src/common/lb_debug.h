/* Assertions of the ranges that the kernels' contracts state. They are compiled only if LB_DEBUG is
 * defined, since they branch on secrets: never ship such a build.
 */
#ifndef LB_DEBUG_H
#define LB_DEBUG_H

#ifdef LB_DEBUG
#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define LB_ASSERT(condition) assert(condition)

/* Assert that each of `count` values is in [low, end). */
#define LB_ASSERT_RANGE(values, count, low, end)                                                   \
    do {                                                                                           \
        for (size_t lb_i = 0; lb_i < (count); lb_i++) {                                            \
            int64_t lb_value = (int64_t)(values)[lb_i];                                            \
            assert((int64_t)(low) <= lb_value && lb_value < (int64_t)(end));                       \
        }                                                                                          \
    } while (0)
#else
#define LB_ASSERT(condition) ((void)0)
#define LB_ASSERT_RANGE(values, count, low, end) ((void)0)
#endif

#endif
