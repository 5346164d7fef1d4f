/* Portable code includes this for its types. Bare-metal builds have no clock. */
#include <sys/types.h>

#define CLOCKS_PER_SEC 1000000
