/* The part of <stdlib.h> that bare-metal builds have. */
#ifndef LB_STDLIB_H
#define LB_STDLIB_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

void abort(void) __attribute__((noreturn));
int abs(int x);
long labs(long x);
long long llabs(long long x);

#ifdef __cplusplus /* libc++'s headers need these declared. Nothing defines the functions. */
typedef struct {
    long quot, rem;
} ldiv_t;
typedef struct {
    long long quot, rem;
} lldiv_t;
ldiv_t ldiv(long numerator, long denominator);
lldiv_t lldiv(long long numerator, long long denominator);
#endif

void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void *realloc(void *pointer, size_t size);
void *aligned_alloc(size_t alignment, size_t size);
void free(void *pointer);
void exit(int status) __attribute__((noreturn));

#ifdef __cplusplus
}
#endif

#endif
