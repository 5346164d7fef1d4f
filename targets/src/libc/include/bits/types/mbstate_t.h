/* libc++'s headers look for this type here. Bare-metal builds convert no characters. */
#ifndef LB_MBSTATE_T_H
#define LB_MBSTATE_T_H

typedef struct {
    int unused;
} mbstate_t;

#endif
