/* Reads the files in which ctcheck/watches.py lists x86-64 instructions and their operands. */
#ifndef LB_SITES_H
#define LB_SITES_H
#ifdef __x86_64__

#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>

#include "lb_host.h"

#define PAGE 4096u
#define BREAKPOINT 0xcc
#define NO_REGISTER 16
#define MOST_LISTS 32
/* Registers are stored as the general ones, the vector ones, and two places of the x87 stack. */
#define STORED_VECTORS (16 * 8)
#define STORED_X87 (STORED_VECTORS + 16 * 32)

enum { UNUSED, IN_REGISTER, IN_MEMORY, IN_THREAD, IN_OBJECT, NEXT_ADDRESS };

typedef struct {
    uint64_t kind, size;
    uint64_t base, index, scale; /* in the order of ucontext's registers */
    uint64_t offset;             /* into the stored registers, or added to the address */
} operand;

typedef struct {
    uint64_t address, length; /* the address is from where its object is loaded */
    uint64_t relative;        /* where it holds a displacement from the instruction pointer, or 0 */
    uint64_t x87;             /* 1 more than the place on the x87 stack that it reads, or 0 */
    operand operands[3];
} site;

/* A file of watched instructions. The program's own has an empty path. */
typedef struct {
    char path[PAGE];
    site sites[];
} listing;

typedef struct {
    const listing *file;
    size_t count;
    uintptr_t base; /* where its object is loaded */
} lb_sites;

static inline int lb_find_base(struct dl_phdr_info *object, size_t size, void *wanted)
{
    (void)size;
    lb_sites *list = wanted;
    list->base = object->dlpi_addr;
    /* The program comes first. Under valgrind, a library may be found by another path. */
    struct stat ours, theirs;
    return !list->file->path[0] ||
           (!stat(list->file->path, &ours) && !stat(object->dlpi_name, &theirs) &&
            ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino);
}

/* Open a listing, which is never empty, and make the code that it lists writable. */
static inline lb_sites lb_open_sites(const char *path)
{
    size_t size;
    lb_sites list = {lb_map_file(path, &size), 0, 0};
    list.count = (size - sizeof(listing)) / sizeof(site);
    const int is_loaded = dl_iterate_phdr(lb_find_base, &list);
    const uintptr_t first = (list.base + list.file->sites[0].address) & ~(uintptr_t)(PAGE - 1);
    size = list.base + list.file->sites[list.count - 1].address + 1 - first;
    if (!is_loaded || mprotect((void *)first, size, PROT_READ | PROT_WRITE | PROT_EXEC)) {
        lb_fail("watching instructions");
    }
    return list;
}

static inline const site *lb_site_at(const lb_sites *list, uintptr_t address)
{
    const site *sites = list->file->sites;
    size_t low = 0, high = list->count;
    while (high - low > 1) {
        size_t middle = (low + high) >> 1;
        *(list->base + sites[middle].address <= address ? &low : &high) = middle;
    }
    return list->base + sites[low].address == address ? sites + low : NULL;
}

/* Return where an operand is: in memory, or among the `stored` registers. */
static inline uint64_t lb_address_of(const operand *what, const lb_sites *list,
                                     const greg_t *registers, const uint8_t *stored)
{
    uint64_t address = what->offset;
    if (what->kind == IN_REGISTER) {
        address += (uintptr_t)stored;
    } else if (what->kind == IN_OBJECT) {
        address += list->base;
    } else {
        address += what->base == NO_REGISTER ? 0 : (uint64_t)registers[what->base];
        address += what->index == NO_REGISTER ? 0 : (uint64_t)registers[what->index] * what->scale;
    }
    if (what->kind == IN_THREAD) {
        __asm__("add %%fs:0, %0" : "+r"(address) : : "cc");
    }
    return address;
}

#endif
#endif
