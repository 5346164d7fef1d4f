/* Secret divisions, which memcheck does not report, on x86-64.
 *
 * ctcheck/divisions.py lists the program's divisions, and each is replaced by a breakpoint. Its
 * handler sends the program through a routine that stores every register, for valgrind carries
 * definedness through both. That ends in a second breakpoint, whose handler asks memcheck about the
 * operands, and sends the program on to a copy of the division. The code under test is not rebuilt,
 * so this covers assembly and prebuilt libraries too.
 */
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "lb_host.h"
#include "lb_memcheck.h"

#ifdef __x86_64__

#define PAGE 4096u
#define BREAKPOINT 0xcc
#define NO_REGISTER 16

enum { UNUSED, IN_REGISTER, IN_MEMORY, IN_THREAD };

typedef struct {
    uint64_t kind, size;
    uint64_t base, index, scale; /* in the order of ucontext's registers */
    uint64_t offset;             /* into the stored registers, or added to the address */
} operand;

typedef struct {
    uint64_t address, length;
    uint64_t relative; /* where it holds a displacement from the instruction pointer, or 0 */
    operand operands[3];
} site;

static const site *sites, *current;
static size_t site_count;
static uint8_t (*copies)[32];
static struct sigaction otherwise;

uint8_t lb_stored_registers[16 * 8 + 16 * 32];
extern const char lb_store_wide_registers[], lb_store_registers[], lb_registers_stored[];
__asm__(".pushsection .text.lb_store_registers, \"ax\", @progbits\n"
        ".globl lb_store_wide_registers, lb_store_registers, lb_registers_stored\n"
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
    uint64_t address = what->offset;
    if (what->kind == IN_REGISTER) {
        address += (uintptr_t)lb_stored_registers;
    } else {
        address += what->base == NO_REGISTER ? 0 : (uint64_t)registers[what->base];
        address += what->index == NO_REGISTER ? 0 : (uint64_t)registers[what->index] * what->scale;
    }
    if (what->kind == IN_THREAD) {
        __asm__("add %%fs:0, %0" : "+r"(address) : : "cc");
    }
    uint64_t undefined[4] = {0};
    if (what->kind != UNUSED) {
        lb_ask_valgrind(LB_GET_VBITS, address, (uintptr_t)undefined, what->size);
    }
    return (undefined[0] | undefined[1] | undefined[2] | undefined[3]) != 0;
}

/* Report the division with its callers, and put it back: it has no more to tell. */
static void report(greg_t *registers)
{
    void *frames[40];
    registers[REG_RIP] = (greg_t)current->address;
    lb_ask_valgrind(LB_SILENCE_ERRORS, 1, 0, 0);
    int depth = backtrace(frames, 40), past = 0;
    lb_ask_valgrind(LB_SILENCE_ERRORS, -1ul, 0, 0);
    lb_report("division %lu", (unsigned long)current->address);
    for (int i = 0; i < depth; i++) {
        if (past) {
            lb_report(" %lu", (unsigned long)frames[i] - 1); /* one less lies in the call */
        }
        past |= (uintptr_t)frames[i] == current->address;
    }
    lb_report("\n");
    *(uint8_t *)current->address = copies[current - sites][0];
    lb_ask_valgrind(LB_DISCARD_TRANSLATIONS, current->address, 1, 0);
}

static const site *site_at(uint64_t address)
{
    size_t low = 0, high = site_count;
    while (high - low > 1) {
        size_t middle = (low + high) >> 1;
        *(sites[middle].address <= address ? &low : &high) = middle;
    }
    return sites[low].address == address ? sites + low : NULL;
}

static void on_breakpoint(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (registers[REG_RIP] == (greg_t)lb_registers_stored) {
        const operand *each = current->operands;
        if (is_secret(each, registers) || is_secret(each + 1, registers) ||
            is_secret(each + 2, registers)) {
            report(registers);
        }
        registers[REG_RIP] = (greg_t)copies[current - sites];
    } else if ((current = site_at((uint64_t)registers[REG_RIP] - 1))) {
        const void *store =
            current->operands[0].size > 16 ? lb_store_wide_registers : lb_store_registers;
        registers[REG_RIP] = (greg_t)(lb_under_test ? store : copies[current - sites]);
    } else {
        otherwise.sa_sigaction(signal, info, context);
    }
}

void lb_watch_divisions(const uint8_t *list, size_t size)
{
    static uint8_t room[LB_MAX_DIVISIONS][32] __attribute__((aligned(PAGE)));
    struct sigaction action = {.sa_sigaction = on_breakpoint,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    const int everything = PROT_READ | PROT_WRITE | PROT_EXEC;
    sites = (const site *)(const void *)list;
    site_count = size / sizeof *sites;
    copies = room;
    if (site_count &&
        (sigaction(SIGTRAP, &action, &otherwise) || mprotect(room, sizeof room, everything))) {
        lb_fail("watching divisions");
    }
    for (size_t i = 0; i < site_count; i++) {
        uint8_t *code = (uint8_t *)sites[i].address, *copy = room[i],
                *jump = copy + sites[i].length;
        int32_t moved = (int32_t)(code - copy), back = moved - 5, displacement;
        memcpy(copy, code, sites[i].length);
        if (sites[i].relative) {
            memcpy(&displacement, copy + sites[i].relative, 4);
            displacement += moved;
            memcpy(copy + sites[i].relative, &displacement, 4);
        }
        *jump = 0xe9;
        memcpy(jump + 1, &back, 4);
        if (mprotect((void *)(sites[i].address & ~(uint64_t)(PAGE - 1)), PAGE, everything)) {
            lb_fail("watching divisions");
        }
        *code = BREAKPOINT;
        lb_ask_valgrind(LB_DISCARD_TRANSLATIONS, sites[i].address, 1, 0);
    }
}

#else

void lb_watch_divisions(const uint8_t *list, size_t size)
{
    (void)list, (void)size;
}

#endif
