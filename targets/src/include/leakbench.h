/* Annotations for code under test. Outside a leakbench build they compile to nothing.
 *
 *     uint32_t accepted = lb_ct_less(height, limit);
 *     LB_DECLASSIFY(accepted, "a rejected draw says nothing about the accepted one");
 *     if (accepted) { ... }
 *
 * ctgrind and taint treat the value as public from there on, and the report lists the place and the
 * reason. dudect and tvla measure what the code does, which no annotation changes.
 */
#ifndef LEAKBENCH_H
#define LEAKBENCH_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Mark a variable, which must not be const, as public. `reason` is a string literal. */
#define LB_DECLASSIFY(variable, reason) LB_DECLASSIFY_BYTES(&(variable), sizeof(variable), reason)

/* LB_DECLASSIFY_BYTES marks `size` bytes at `pointer` as public, and LB_SECRET_BYTES as secret. */
#ifdef LEAKBENCH
void lb_classify(const void *pointer, size_t size);
#define LB_SECRET_BYTES(pointer, size) lb_classify((pointer), (size))
#else
#define LB_SECRET_BYTES(pointer, size) ((void)sizeof(pointer), (void)sizeof(size))
#endif

#if defined(LEAKBENCH_HOST)
void lb_declassify(const void *pointer, size_t size, const char *reason, const char *function,
                   const char *file, int line);
#define LB_DECLASSIFY_BYTES(pointer, size, reason)                                                 \
    lb_declassify((pointer), (size), "" reason, __func__, __FILE__, __LINE__)
#elif defined(LEAKBENCH)
/* The emulator watches for this call. It is no tail call, so that its place is known. */
void lb_declassify(const void *pointer, size_t size, const char *reason);
#define LB_DECLASSIFY_BYTES(pointer, size, reason)                                                 \
    __extension__({                                                                                \
        static const char lb_reason[] __attribute__((section(".lb_reasons"))) = "" reason;         \
        lb_declassify((pointer), (size), lb_reason);                                               \
        __asm__ volatile("");                                                                      \
    })
#else
#define LB_DECLASSIFY_BYTES(pointer, size, reason)                                                 \
    ((void)sizeof(pointer), (void)sizeof(size), (void)sizeof("" reason))
#endif

#define LB_RNG_STATES 9 /* one for randombytes(), and one for each [[rng]] function */

/* In `prepare`, make randombytes() and each [[rng]] function fresh in both classes from here on,
 * for a library's own sharing routine. The first 16 bytes of `masks` become its state, so
 * `prepare_masks` must be at least 16.
 */
#ifdef LEAKBENCH
extern void *lb_randombytes_state[LB_RNG_STATES];
#define LB_FRESH_RANDOMBYTES(masks)                                                                \
    do {                                                                                           \
        for (int lb_i = 0; lb_i < LB_RNG_STATES; lb_i++) {                                         \
            lb_randombytes_state[lb_i] = (masks);                                                  \
        }                                                                                          \
    } while (0)
#else
#define LB_FRESH_RANDOMBYTES(masks) ((void)sizeof(masks))
#endif

#ifdef __cplusplus
}
#endif

#endif
