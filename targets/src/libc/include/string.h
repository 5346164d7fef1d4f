/* The part of <string.h> that cryptographic code uses, for bare-metal builds. */
#ifndef LB_STRING_H
#define LB_STRING_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void *memcpy(void *__restrict to, const void *__restrict from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
void explicit_bzero(void *to, size_t size);

/* These stop at the first difference or match, as in every C library: they leak. */
int memcmp(const void *a, const void *b, size_t size);
void *memchr(const void *bytes, int byte, size_t size);
size_t strlen(const char *text);
int strcmp(const char *a, const char *b);
int strncmp(const char *a, const char *b, size_t size);

#ifdef __cplusplus
}
#endif

#endif
