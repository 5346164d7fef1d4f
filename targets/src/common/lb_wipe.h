/* Erases secrets from memory, in a way that the compiler may not remove.
 *
 * C cannot reach the copies that a compiler keeps in registers, or spills to the stack.
 */
#ifndef LB_WIPE_H
#define LB_WIPE_H

#include <stddef.h>

static inline void lb_wipe(void *bytes, size_t size)
{
#ifdef __GNUC__
    __builtin_memset(bytes, 0, size);
    __asm__ volatile("" : : "r"(bytes) : "memory");
#else
    for (volatile unsigned char *next = bytes; size > 0; size--) {
        *next++ = 0;
    }
#endif
}

/* Erase a local array or struct. Do not pass a pointer, which is all that would be erased. */
#define LB_WIPE(object) lb_wipe(&(object), sizeof(object))

#endif
