/* Buffers between guard pages, and the reporting of crashes and hangs with their stack. */
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include "lb_host.h"
#include "lb_memcheck.h"

#define GUARD ((size_t)16 << 20)
#define ALIGNMENT 64
#define WIDEST_ACCESS 64
#define MOST_STEPS 20000 /* over a probed slot's public bytes, in one call */
#define SPARE_STACK (1 << 17)

/* A buffer is normally aligned for vector code, which leaves slack on both sides. The slack holds
 * canaries. If one is overwritten, the call is repeated with the buffer against a guard page, so
 * that the guilty instruction faults. */
enum placement { ALIGNED, AT_END, AT_START };

void *lb_buffer[LB_MAX_SLOTS];
static uint8_t *pages[LB_MAX_SLOTS];
static size_t page_bytes[LB_MAX_SLOTS];
static uintptr_t stack_top, stack_reach;
static size_t probed;
static void *volatile first_touch;
static volatile unsigned steps;
static volatile int stepping;

/* Return how far `address` lies below the probed slot's next secret byte: 0 if it is one. */
static uint64_t gap_to_secret(uintptr_t address)
{
    const lb_slot *slot = &lb_the_plan->slot[probed];
    const uint64_t *span = (const uint64_t *)lb_the_plan + slot->spans;
    const int64_t offset = (int64_t)(address - (uintptr_t)lb_buffer[probed]);
    for (size_t i = 0; i < slot->span_count; i++, span += 2) {
        if (offset < (int64_t)span[1]) {
            return offset < (int64_t)span[0] ? span[0] - (uint64_t)offset : 0;
        }
    }
    return slot->span_count ? UINT64_MAX : 0;
}

/* Open the probed slot for one instruction, by the processor's trap flag; or close it after that.
 * Where that cannot be done, exit: whether the secret has an effect then decides. */
static void step(void *context, int on)
{
#ifdef __x86_64__
    greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];
    *flags = on ? *flags | 0x100 : *flags & ~0x100;
#else
    (void)context;
    steps = MOST_STEPS;
#endif
    if (on && steps++ >= MOST_STEPS) {
        _exit(LB_BESIDE);
    }
    stepping = on;
    mprotect(pages[probed], page_bytes[probed], on ? PROT_READ | PROT_WRITE : PROT_NONE);
}

/* The probed slot is opened for reading at the first touch of a secret byte. Only a write then
 * faults again. An access that begins just below one may be wide enough to take it in. */
static void on_touch(void *instruction, uintptr_t address, void *context)
{
    if (first_touch) {
        _exit(first_touch == instruction ? LB_WRITTEN : LB_READ);
    }
    const uint64_t gap = gap_to_secret(address);
    if (gap) {
        if (gap < WIDEST_ACCESS) {
            lb_report("near %zu %lu %lu\n", probed, (unsigned long)instruction, (unsigned long)gap);
        }
        step(context, 1);
        return;
    }
    first_touch = instruction;
    mprotect(pages[probed], page_bytes[probed], PROT_READ);
}

static void on_signal(int signal, siginfo_t *info, void *context)
{
    if (signal == SIGTRAP && stepping) {
        step(context, 0);
        return;
    }
    int access = signal == SIGSEGV || signal == SIGBUS;
    uintptr_t address = access ? (uintptr_t)info->si_addr : 0;
    /* Frames 0 and 1 are this handler and the kernel's way back from it. */
    void *frames[32] = {0};
    if (probed && address - (uintptr_t)pages[probed] < page_bytes[probed]) {
        backtrace(frames, 3);
        on_touch(frames[2] ? frames[2] : (void *)address, address, context);
        return;
    }
    /* The function has ended. What memcheck would say of the unwinder is no finding. */
    lb_ask_valgrind(LB_SILENCE_ERRORS, 1, 0, 0);
    for (size_t k = 0; k < lb_the_plan->slots; k++) {
        if (address - ((uintptr_t)pages[k] - GUARD) < page_bytes[k] + 2 * GUARD) {
            lb_report("outside %zu %ld\n", k, (long)(address - (uintptr_t)lb_buffer[k]));
        }
    }
    if (stack_top - address < stack_reach) {
        lb_report("stack\n");
    }
    lb_report("signal %d %lu\n", signal, (unsigned long)address);
    /* After frame 2 come return addresses: one less lies in the call. */
    int depth = backtrace(frames, 32);
    for (int i = 2; i < depth; i++) {
        lb_report("frame %lu\n", (unsigned long)frames[i] - (i > 2));
    }
    _exit(1);
}

void lb_guard_start(void)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t k = 0; k < lb_the_plan->slots; k++) {
        page_bytes[k] = (lb_slot_bytes(&lb_the_plan->slot[k]) + page - 1) / page * page;
        uint8_t *all = mmap(NULL, page_bytes[k] + 2 * GUARD, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (all == MAP_FAILED || mprotect(all + GUARD, page_bytes[k], PROT_READ | PROT_WRITE)) {
            lb_fail("mmap");
        }
        pages[k] = all + GUARD;
    }

    struct rlimit stack_limit;
    if (!getrlimit(RLIMIT_STACK, &stack_limit) && stack_limit.rlim_cur != RLIM_INFINITY) {
        stack_top = (uintptr_t)__builtin_frame_address(0);
        stack_reach = stack_limit.rlim_cur + GUARD;
    }

    /* The first call loads the unwinder, which a handler had better not do. Under valgrind that is
     * slow, and the function has already run without a crash. */
    void *frame;
    if (!lb_ask_valgrind(LB_RUNNING_ON_VALGRIND, 0, 0, 0)) {
        backtrace(&frame, 1);
    }
    /* Handlers have a stack of their own, so that a stack overflow can be reported too. */
    stack_t stack = {.ss_sp = lb_allocate(SPARE_STACK), .ss_size = SPARE_STACK};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, SIGPROF, SIGALRM};
    int failed = sigaltstack(&stack, NULL);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        failed |= sigaction(signals[i], &action, NULL);
    }
    if (failed) {
        lb_fail("sigaction");
    }
}

void lb_watchdog(unsigned slowdown)
{
    /* Processor time, so that a busy machine raises no alarm; real time for a call that sleeps. */
    struct itimerval limit = {
        .it_value = {.tv_sec = (time_t)lb_the_settings.call_seconds * slowdown}};
    setitimer(ITIMER_PROF, &limit, NULL);
    limit.it_value.tv_sec *= 5;
    setitimer(ITIMER_REAL, &limit, NULL);
}

static void place(const uint8_t *frame, enum placement where)
{
    for (size_t k = 0; k < lb_the_plan->slots; k++) {
        const lb_slot *slot = &lb_the_plan->slot[k];
        size_t slack = page_bytes[k] - lb_slot_bytes(slot);
        size_t offset = where == ALIGNED ? slack / ALIGNMENT * ALIGNMENT : slack;
        lb_buffer[k] = pages[k] + (where == AT_START ? 0 : offset);
        memset(pages[k], LB_CANARY, page_bytes[k]);
        memcpy(lb_buffer[k], frame + slot->offset, lb_slot_bytes(slot));
    }
}

void lb_load(const uint8_t *frame)
{
    place(frame, ALIGNED);
}

/* Copy the buffers back to the frame, or report a write outside one of them and exit. */
static void unload(uint8_t *frame)
{
    for (size_t k = 0; k < lb_the_plan->slots; k++) {
        long size = (long)lb_slot_bytes(&lb_the_plan->slot[k]);
        for (uint8_t *byte = pages[k]; byte < pages[k] + page_bytes[k]; byte++) {
            long offset = byte - (uint8_t *)lb_buffer[k];
            if (*byte != LB_CANARY && (offset < 0 || offset >= size)) {
                lb_report("overwrote %zu %ld\n", k, offset);
                place(frame, offset < 0 ? AT_START : AT_END);
                lb_prepare(lb_buffer);
                lb_invoke(lb_buffer);
                _exit(1);
            }
        }
    }
    for (size_t k = 0; k < lb_the_plan->slots; k++) {
        const lb_slot *slot = &lb_the_plan->slot[k];
        memcpy(frame + slot->offset, lb_buffer[k], lb_slot_bytes(slot));
    }
}

void lb_guarded_prepare(uint8_t *frame)
{
    lb_load(frame);
    lb_prepare(lb_buffer);
    unload(frame);
}

void lb_guarded_call(uint8_t *frame)
{
    lb_load(frame);
    lb_prepare(lb_buffer);
    lb_covered_invoke();
    unload(frame);
}

void lb_probing_call(const uint8_t *frame, size_t k)
{
    lb_load(frame);
    lb_prepare(lb_buffer);
    probed = k;
    if (mprotect(pages[k], page_bytes[k], PROT_NONE)) {
        lb_fail("mprotect");
    }
    lb_invoke(lb_buffer);
    if (first_touch || steps) {
        _exit(first_touch ? LB_READ : LB_BESIDE);
    }
}
