/* Portable code includes this for its types. Bare-metal builds have no system calls. */
#include <sys/types.h>
