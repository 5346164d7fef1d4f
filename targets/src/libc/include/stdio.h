/* Bare-metal builds have no I/O. These are declared so that a file which prints elsewhere compiles.
 * A call that is reached from the function under test does not link. */
#ifndef LB_STDIO_H
#define LB_STDIO_H

#include <stddef.h>

typedef struct lb_file FILE;
extern FILE *stdout, *stderr;

int printf(const char *format, ...);
int fprintf(FILE *file, const char *format, ...);
int puts(const char *text);

#endif
