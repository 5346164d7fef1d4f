/* The part of <stdlib.h> that bare-metal builds have. There is no heap. */
#ifndef LB_STDLIB_H
#define LB_STDLIB_H

#include <stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

void abort(void) __attribute__((noreturn));
int abs(int x);
long labs(long x);
long long llabs(long long x);

/* Declared so that a file which uses them elsewhere compiles. A call that is reached from the
 * function under test does not link. */
void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void free(void *pointer);
void exit(int status) __attribute__((noreturn));

#endif
