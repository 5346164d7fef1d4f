/* <unistd.h> for bare-metal builds: portable code includes it for these types. */
#ifndef LB_UNISTD_H
#define LB_UNISTD_H

#include <stddef.h>

typedef ptrdiff_t ssize_t;

#endif
