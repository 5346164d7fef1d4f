/* Declared so that a file which uses errno elsewhere compiles. Bare-metal builds have none. */
extern int errno;

#define EINTR 4
#define ENOMEM 12
#define EINVAL 22
