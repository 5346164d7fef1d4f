/* Which instructions the function reaches, at full speed and with no rebuild, on x86-64.
 *
 * While the function runs, each listed instruction that has not been reached is a breakpoint. The
 * handler marks it and those that must follow it, and puts their first bytes back. The list is a
 * shared file, so its marks outlast the process.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "lb_host.h"

#define PAGE 4096u
#define BREAKPOINT 0xcc

/* As in ctcheck/host_code.py, in the order of their addresses. */
typedef struct {
    uint32_t address;
    uint8_t first_byte, ends_block, reached, unused;
} instruction;

static instruction *listed;
static size_t count;
static lb_call **current; /* apart from static data, which must not change from call to call */

static uint8_t *code_of(const instruction *each)
{
    return (uint8_t *)(uintptr_t)each->address;
}

#ifdef __x86_64__

static struct sigaction otherwise;

static void on_breakpoint(int signal, siginfo_t *info, void *context)
{
    greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    size_t low = 0, high = count;
    while (high - low > 1) {
        size_t middle = (low + high) >> 1;
        *(listed[middle].address < *next ? &low : &high) = middle;
    }
    instruction *each = listed + low;
    if (each->address != *next - 1 || each->reached) {
        otherwise.sa_sigaction(signal, info, context);
        return;
    }
    *next = each->address;
    (*current)->reached_new_code = 1;
    do {
        each->reached = 1;
        *code_of(each) = each->first_byte;
    } while (!each++->ends_block);
}

static int catch_breakpoints(void)
{
    struct sigaction action = {.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    return sigaction(SIGTRAP, &action, &otherwise);
}

#else

static int catch_breakpoints(void)
{
    return 0;
}

#endif

void lb_cover(void *instructions, size_t size)
{
    listed = instructions;
    count = size / sizeof *listed;
    current = lb_allocate(sizeof *current);
    int failed = count && catch_breakpoints();
    for (size_t i = 0; i < count; i++) {
        uintptr_t page = listed[i].address & ~(uintptr_t)(PAGE - 1);
        if (!i || page > listed[i - 1].address) {
            failed |= mprotect((void *)page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
        }
    }
    if (failed) {
        lb_fail("setting breakpoints");
    }
}

void lb_coverage_begin(lb_call *call)
{
    *current = call;
}

static void set_breakpoints(int on)
{
    for (const instruction *each = listed; each < listed + count; each++) {
        if (!each->reached) {
            *(volatile uint8_t *)code_of(each) = on ? BREAKPOINT : each->first_byte;
        }
    }
}

/* What only `prepare` runs does not count, so the breakpoints are set for the call alone. */
void lb_covered_invoke(void)
{
    set_breakpoints(1);
    lb_invoke(lb_buffer);
    set_breakpoints(0);
}
