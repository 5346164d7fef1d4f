/* Secret operands that memcheck does not report, as of divisions and prefetches, on x86-64.
 *
 * ctcheck/watches.py lists such instructions, in the program and in its shared libraries, and each
 * is replaced by a breakpoint. Its handler sends the program through a routine that stores every
 * register, for valgrind carries definedness through both. That ends in a second breakpoint, whose
 * handler asks memcheck about the operands, and sends the program on to a copy of the instruction.
 * The code under test is not rebuilt, so this covers assembly and prebuilt libraries too.
 */
#define _GNU_SOURCE
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "lb_host.h"
#include "lb_memcheck.h"
#include "lb_sites.h"

static int report_library(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (object->dlpi_name[0] == '/' && object->dlpi_addr != getauxval(AT_BASE)) {
        lb_report("library");
        lb_report_text(object->dlpi_name);
        lb_report("\n");
    }
    return 0;
}

/* Report each shared library that is loaded, but for the loader itself. */
void lb_report_libraries(void)
{
    dl_iterate_phdr(report_library, NULL);
}

#ifdef __x86_64__

#define COPY_BYTES 32
#define MOST_FRAMES 64
#define SEEN 65536u
#define MOST_REPEATS 2000 /* of a secret operand with no new caller, before it is let go */

typedef struct {
    lb_sites of;
    uint8_t (*copies)[COPY_BYTES];
    uint32_t *repeats; /* for each site */
} watched;

static watched lists[MOST_LISTS];
static size_t list_count;
static struct sigaction otherwise;

/* What changes is kept apart from static data, which is restored between calls. */
static struct {
    const watched *list;
    const site *current;
    uint64_t seen[SEEN]; /* hashes of the stacks that were reported */
} *state;

/* Of the x87 stack, it has the top and one other place, as doubles. */
uint8_t lb_stored_registers[STORED_X87 + 2 * 8];
extern const char lb_store_x87[][32], lb_store_wide_registers[], lb_store_registers[],
    lb_registers_stored[];
__asm__(".pushsection .text.lb_store_registers, \"ax\", @progbits\n"
        ".globl lb_store_x87, lb_store_wide_registers, lb_store_registers, lb_registers_stored\n"
        ".balign 32\n"
        "lb_store_x87:\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "fstl lb_stored_registers + 640(%rip)\n"
        "fxch %st(\\n)\n"
        "fstl lb_stored_registers + 648(%rip)\n"
        "fxch %st(\\n)\n"
        "jmp lb_store_registers\n"
        ".balign 32\n"
        ".endr\n"
        "lb_store_wide_registers:\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "vmovups %ymm\\n, lb_stored_registers + 128 + 32 * \\n(%rip)\n"
        ".endr\n"
        "lb_store_registers:\n"
        ".set lb_at, 0\n"
        ".irp name, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp\n"
        "mov %\\name, lb_stored_registers + lb_at(%rip)\n"
        ".set lb_at, lb_at + 8\n"
        ".endr\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "movups %xmm\\n, lb_stored_registers + 128 + 32 * \\n(%rip)\n"
        ".endr\n"
        "int3\n"
        "lb_registers_stored: ud2\n"
        ".popsection");

static int is_secret(const operand *what, const greg_t *registers)
{
    const uint64_t address = lb_address_of(what, &state->list->of, registers, lb_stored_registers);
    uint64_t undefined[4] = {0};
    if (what->kind != UNUSED) {
        lb_ask_valgrind(LB_GET_VBITS, address, (uintptr_t)undefined, what->size);
    }
    return (undefined[0] | undefined[1] | undefined[2] | undefined[3]) != 0;
}

/* Report the current instruction with its callers, unless that stack has been reported. A
 * breakpoint is slow, so one that has long had nothing new to tell is taken out. */
static void report(greg_t *registers)
{
    void *frames[MOST_FRAMES];
    const uintptr_t address = state->list->of.base + state->current->address;
    registers[REG_RIP] = (greg_t)address;
    lb_ask_valgrind(LB_SILENCE_ERRORS, 1, 0, 0);
    int depth = backtrace(frames, MOST_FRAMES), first = 0;
    lb_ask_valgrind(LB_SILENCE_ERRORS, -1ul, 0, 0);
    lb_ask_valgrind(LB_MAKE_DEFINED, (uintptr_t)frames, sizeof frames, 0);
    while (first < depth && (uintptr_t)frames[first++] != address) {
    }
    uint64_t hash = lb_mix(address);
    for (int i = first; i < depth; i++) {
        hash = lb_mix(hash + (uintptr_t)frames[i]);
    }
    const size_t number = (size_t)(state->current - state->list->of.file->sites);
    if (++state->list->repeats[number] == MOST_REPEATS) {
        *(uint8_t *)address = state->list->copies[number][0];
        lb_ask_valgrind(LB_DISCARD_TRANSLATIONS, address, 1, 0);
    }
    if (state->seen[hash % SEEN] != hash) {
        state->list->repeats[number] = 0;
        state->seen[hash % SEEN] = hash;
        lb_report("watched %zu %zu %lu", lb_call_number, (size_t)(state->list - lists),
                  (unsigned long)state->current->address);
        for (int i = first; i < depth; i++) {
            lb_report(" %lu", (unsigned long)frames[i] - 1); /* one less lies in the call */
        }
        lb_report("\n");
    }
}

static greg_t copy_of(const watched *list, const site *each)
{
    return (greg_t)list->copies[each - list->of.file->sites];
}

static const char *store_for(const site *each)
{
    if (each->x87) {
        return lb_store_x87[each->x87 - 1];
    }
    const operand *o = each->operands;
    const int wide = o[0].size > 16 || o[1].size > 16 || o[2].size > 16;
    return wide ? lb_store_wide_registers : lb_store_registers;
}

static void on_breakpoint(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (registers[REG_RIP] == (greg_t)lb_registers_stored) {
        const operand *each = state->current->operands;
        if (is_secret(each, registers) || is_secret(each + 1, registers) ||
            is_secret(each + 2, registers)) {
            lb_under_test = 0; /* the C library's own watched instructions run in a report */
            report(registers);
            lb_under_test = 1;
        }
        registers[REG_RIP] = copy_of(state->list, state->current);
        return;
    }
    for (const watched *list = lists; list < lists + list_count; list++) {
        const site *found = lb_site_at(&list->of, (uintptr_t)registers[REG_RIP] - 1);
        if (found && lb_under_test) {
            state->list = list;
            state->current = found;
        }
        if (found) {
            registers[REG_RIP] = lb_under_test ? (greg_t)store_for(found) : copy_of(list, found);
            return;
        }
    }
    otherwise.sa_sigaction(signal, info, context);
}

/* Write a copy of the instruction at `code` that jumps back. Return 0 if that is too far. */
static int copy_instruction(uint8_t *copy, const uint8_t *code, const site *each)
{
    const int64_t moved = (int64_t)((uintptr_t)code - (uintptr_t)copy);
    int32_t back = (int32_t)moved - 5, displacement = 0;
    memcpy(copy, code, each->length);
    if (each->relative) {
        memcpy(&displacement, copy + each->relative, 4);
        const int32_t further = (int32_t)(displacement + moved);
        memcpy(copy + each->relative, &further, 4);
    }
    copy[each->length] = 0xe9;
    memcpy(copy + each->length + 1, &back, 4);
    return moved - 5 == back && displacement + moved == (int32_t)(displacement + moved);
}

static int set_breakpoints(watched *list)
{
    /* The program lies in the lowest 2 GiB, and libraries where mmap() puts things. */
    const int near = list->of.file->path[0] ? 0 : MAP_32BIT;
    list->copies = mmap(NULL, list->of.count * COPY_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                        MAP_PRIVATE | MAP_ANONYMOUS | near, -1, 0);
    if (list->copies == MAP_FAILED) {
        return 0;
    }
    list->repeats = lb_allocate(list->of.count * sizeof *list->repeats);
    const site *sites = list->of.file->sites;
    for (size_t i = 0; i < list->of.count; i++) {
        uint8_t *code = (uint8_t *)(list->of.base + sites[i].address);
        if (!copy_instruction(list->copies[i], code, sites + i)) {
            return 0;
        }
        *code = BREAKPOINT;
    }
    lb_ask_valgrind(LB_DISCARD_TRANSLATIONS, list->of.base + sites[0].address,
                    sites[list->of.count - 1].address + 1 - sites[0].address, 0);
    return 1;
}

/* No file is empty of instructions. */
void lb_watch(char *const *files, size_t count)
{
    struct sigaction action = {.sa_sigaction = on_breakpoint,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    state = lb_allocate(sizeof *state);
    if (count > MOST_LISTS || sigaction(SIGTRAP, &action, &otherwise)) {
        lb_fail("watching instructions");
    }
    while (list_count < count) {
        watched *list = lists + list_count;
        list->of = lb_open_sites(files[list_count++]);
        if (!set_breakpoints(list)) {
            lb_fail("watching instructions");
        }
    }
}

#else

void lb_watch(char *const *files, size_t count)
{
    (void)files, (void)count;
}

#endif
