/* A copy of the program's static data, so that calls in one process can start from the same state.
 * Under valgrind, copying the bytes back also restores which of their bits are secret. */
#define _GNU_SOURCE
#include <link.h>

#include "lb_host.h"
#include "leakbench.h"

extern char __data_start[], _end[];
extern void *lb_randombytes_state[LB_RNG_STATES] __attribute__((weak));

static struct {
    char *start, *copy;
    size_t size;
} parts[2]; /* static data, and thread-local data */

/* The first object that the loader lists is the program. */
static int find_thread_data(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_TLS) {
            parts[1].start = object->dlpi_tls_data;
            parts[1].size = object->dlpi_phdr[i].p_memsz;
        }
    }
    return 1;
}

void lb_save_static_data(void)
{
    parts[0].start = __data_start;
    parts[0].size = (uintptr_t)_end - (uintptr_t)__data_start;
    dl_iterate_phdr(find_thread_data, NULL);
    for (size_t i = 0; i < 2; i++) {
        parts[i].copy = parts[i].size ? lb_allocate(parts[i].size) : NULL;
    }
    for (size_t i = 0; i < 2 && parts[i].size; i++) {
        memcpy(parts[i].copy, parts[i].start, parts[i].size);
    }
}

void lb_restore_static_data(void)
{
    for (size_t i = 0; i < 2 && parts[i].size; i++) {
        memcpy(parts[i].start, parts[i].copy, parts[i].size);
    }
}

int lb_static_data_changed(void)
{
    if (lb_randombytes_state) { /* the harness sets these anew for every call */
        memset(lb_randombytes_state, 0, sizeof lb_randombytes_state);
    }
    for (size_t i = 0; i < 2 && parts[i].size; i++) {
        if (memcmp(parts[i].start, parts[i].copy, parts[i].size)) {
            return 1;
        }
    }
    return 0;
}
