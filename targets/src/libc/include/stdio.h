/* Bare-metal builds have no I/O. These print nothing, so that code which reports errors links. */
#ifndef LB_STDIO_H
#define LB_STDIO_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lb_file FILE;
extern FILE *stdout, *stderr;

int printf(const char *format, ...);
int fprintf(FILE *file, const char *format, ...);
int puts(const char *text);
int putchar(int character);
int fputs(const char *text, FILE *file);
size_t fwrite(const void *items, size_t size, size_t count, FILE *file);
int fflush(FILE *file);

#ifdef __cplusplus /* libc++'s headers need these declared. Nothing defines the function. */
#define EOF (-1)
int remove(const char *path);
}
#endif

#endif
