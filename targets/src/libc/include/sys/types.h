/* <sys/types.h> for bare-metal builds. */
#ifndef LB_SYS_TYPES_H
#define LB_SYS_TYPES_H

#include <stddef.h>

typedef ptrdiff_t ssize_t;
typedef long long time_t;
typedef long clock_t;

#endif
