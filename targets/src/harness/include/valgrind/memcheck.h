/* What constant-time code uses of valgrind's header, for every platform that leakbench builds for.
 * A library's own marks and declassifications then count, and the report lists the latter. */
#ifndef LB_VALGRIND_MEMCHECK_H
#define LB_VALGRIND_MEMCHECK_H

#include <leakbench.h>

#include "valgrind.h"

#define VALGRIND_MAKE_MEM_UNDEFINED(pointer, size)                                                 \
    __extension__({                                                                                \
        LB_SECRET_BYTES((const void *)(pointer), size);                                            \
        lb_taken();                                                                                \
    })
#define VALGRIND_MAKE_MEM_DEFINED(pointer, size)                                                   \
    __extension__({                                                                                \
        LB_DECLASSIFY_BYTES((const void *)(pointer), size, "VALGRIND_MAKE_MEM_DEFINED");           \
        lb_taken();                                                                                \
    })
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE VALGRIND_MAKE_MEM_DEFINED

/* These only assert, and change nothing of what is secret. */
#define VALGRIND_CHECK_MEM_IS_DEFINED(pointer, size) ((void)(pointer), (void)(size), lb_no_error())
#define VALGRIND_CHECK_MEM_IS_ADDRESSABLE VALGRIND_CHECK_MEM_IS_DEFINED
#define VALGRIND_CHECK_VALUE_IS_DEFINED(value) VALGRIND_CHECK_MEM_IS_DEFINED(&(value), 0)

/* Memcheck answers a request that it has taken with all ones. Some code tests for memcheck so. */
static inline unsigned long lb_taken(void)
{
    return ~0ul;
}

static inline int lb_no_error(void)
{
    return 0;
}

#endif
