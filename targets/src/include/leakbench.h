/* Annotations for code under test. Outside a leakbench build they compile to nothing.
 *
 *     uint32_t accepted = lb_ct_less(height, limit);
 *     LB_DECLASSIFY(accepted, "a rejected draw says nothing about the accepted one");
 *     if (accepted) { ... }
 *
 * ctgrind treats the value as public from there on, and the report lists the place and the reason.
 * dudect and tvla measure what the code does, which no annotation changes.
 */
#ifndef LEAKBENCH_H
#define LEAKBENCH_H

#include <stddef.h>

/* Mark a variable, which must not be const, as public. `reason` is a string literal. */
#define LB_DECLASSIFY(variable, reason) LB_DECLASSIFY_BYTES(&(variable), sizeof(variable), reason)

/* Mark `size` bytes at `pointer` as public. */
#ifdef LEAKBENCH_HOST
void lb_declassify(const void *pointer, size_t size, const char *reason, const char *function,
                   const char *file, int line);
#define LB_DECLASSIFY_BYTES(pointer, size, reason)                                                 \
    lb_declassify((pointer), (size), "" reason, __func__, __FILE__, __LINE__)
#else
#define LB_DECLASSIFY_BYTES(pointer, size, reason)                                                 \
    ((void)sizeof(pointer), (void)sizeof(size), (void)sizeof("" reason))
#endif

#endif
