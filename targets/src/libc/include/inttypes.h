/* <inttypes.h> for bare-metal builds, which have no printf to give formats to. */
#include <stdint.h>
