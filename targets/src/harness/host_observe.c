/* Mode "observe", run without valgrind: what some instructions reveal, for ctgrind's witnesses.
 *
 * Each is replaced by a breakpoint, whose handler records its operands. The processor then runs the
 * instruction alone, by its trap flag, which shows where it leads. An operand of no size stands for
 * its address.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lb_host.h"
#include "lb_sites.h"

#ifdef __x86_64__

#define TRAP_FLAG 0x100

/* As in ctcheck/host_observer.py. The first of a site's records only counts the others. */
typedef struct {
    uint64_t value, public_hash;
} record;

static lb_sites lists[MOST_LISTS];
static size_t list_count, site_count, most;
static size_t first_of[MOST_LISTS]; /* the number of each list's first site */
static uint8_t *first_bytes;        /* of each site's instruction */
static struct sigaction otherwise;

static struct {
    record *records; /* of this frame; null unless the call is observed */
    uint64_t public_hash;
    size_t number; /* of the site that is being stepped over */
    const site *stepping;
    uint8_t *code;
} now;

void lb_note_public(const void *pointer, size_t size)
{
    for (size_t i = 0; now.records && i < size; i++) {
        now.public_hash = lb_mix(now.public_hash ^ ((const uint8_t *)pointer)[i]);
    }
}

/* Record a value of the current site. */
static void keep(uint64_t value)
{
    record *own = now.records + now.number * most;
    if (own->value + 1 < most) {
        own[++own->value] = (record){value, now.public_hash};
    }
}

static void keep_operands(const lb_sites *list, const site *each, const mcontext_t *context)
{
    uint8_t stored[STORED_X87 + 2 * 8] = {0};
    memcpy(stored, context->gregs, STORED_VECTORS);
    for (size_t i = 0; i < 16; i++) { /* a signal's context has only their lower halves here */
        memcpy(stored + STORED_VECTORS + 32 * i, context->fpregs->_xmm + i, 16);
    }
    for (size_t i = 0; each->x87 && i < 2; i++) {
        long double number = 0;
        memcpy(&number, context->fpregs->_st + i * (each->x87 - 1), 10);
        const double narrow = (double)number;
        memcpy(stored + STORED_X87 + 8 * i, &narrow, 8);
    }
    for (const operand *o = each->operands; o < each->operands + 3; o++) {
        const uint64_t address = lb_address_of(o, list, context->gregs, stored);
        if (o->kind != UNUSED && o->kind != NEXT_ADDRESS && !o->size) {
            keep(address);
        }
        for (uint64_t at = 0; at < o->size; at += 8) {
            uint64_t value = 0;
            memcpy(&value, (const void *)(address + at), o->size - at < 8 ? o->size - at : 8);
            keep(value);
        }
    }
}

/* After the step, record the target of a jump, or zero if there was none. */
static void finish_step(greg_t *registers)
{
    const uint64_t next = (uint64_t)registers[REG_RIP];
    if (now.stepping->operands[0].kind == NEXT_ADDRESS) {
        keep(next == (uintptr_t)now.code + now.stepping->length ? 0 : next);
    }
    if (now.records[now.number * most].value + 1 < most) {
        *now.code = BREAKPOINT;
    }
    registers[REG_EFL] &= ~TRAP_FLAG;
    now.stepping = NULL;
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    if (now.stepping) {
        finish_step(machine->gregs);
        return;
    }
    for (size_t k = 0; k < list_count; k++) {
        if ((now.stepping = lb_site_at(lists + k, (uintptr_t)machine->gregs[REG_RIP] - 1))) {
            now.number = first_of[k] + (size_t)(now.stepping - lists[k].file->sites);
            now.code = (uint8_t *)--machine->gregs[REG_RIP];
            *now.code = first_bytes[now.number];
            machine->gregs[REG_EFL] |= TRAP_FLAG;
            keep_operands(lists + k, now.stepping, machine);
            return;
        }
    }
    otherwise.sa_sigaction(signal, info, context);
}

static void set_breakpoints(void)
{
    for (size_t k = 0; k < list_count; k++) {
        for (size_t i = 0; i < lists[k].count; i++) {
            uint8_t *code = (uint8_t *)(lists[k].base + lists[k].file->sites[i].address);
            first_bytes[first_of[k] + i] = *code;
            *code = BREAKPOINT;
        }
    }
}

/* Make a series of calls on one frame, and observe the last. `public` has triples of a slot and of
 * two bytes in it, between which it is public. */
static void observe_series(const uint8_t *frame, size_t calls, record *records,
                           const uint64_t *public, size_t spans)
{
    while (calls--) {
        lb_watchdog(1);
        lb_load(frame);
        now.records = calls ? NULL : records; /* what `prepare` declassifies is public too */
        lb_prepare(lb_buffer);
        if (!calls) {
            for (const uint64_t *span = public; span < public + 3 * spans; span += 3) {
                lb_note_public((uint8_t *)lb_buffer[span[0]] + span[1], span[2] - span[1]);
            }
            set_breakpoints();
        }
        lb_invoke(lb_buffer);
    }
}

/* Each frame has a child of its own, all with the same addresses. One that fails keeps its records.
 */
void lb_observe(const uint8_t *frames, size_t count, size_t calls, double seconds,
                char *const *files, size_t file_count)
{
    size_t record_bytes, span_bytes;
    record *records = lb_map_file(files[0], &record_bytes);
    const uint64_t *public = lb_map_file(files[1], &span_bytes);
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (file_count - 2 > MOST_LISTS || sigaction(SIGTRAP, &action, &otherwise)) {
        lb_fail("observing instructions");
    }
    for (; list_count < file_count - 2; list_count++) {
        lists[list_count] = lb_open_sites(files[2 + list_count]);
        first_of[list_count] = site_count;
        site_count += lists[list_count].count;
    }
    first_bytes = lb_allocate(site_count);
    most = record_bytes / sizeof *records / count / site_count;
    for (size_t i = 0; i < count && (i < 2 || lb_processor_seconds() < seconds); i++) {
        const pid_t child = fork();
        if (child == 0) {
            observe_series(frames + i * lb_the_plan->frame_size, calls,
                           records + i * site_count * most, public, span_bytes / 24);
            _exit(0);
        }
        if (child < 0 || waitpid(child, NULL, 0) != child) {
            lb_fail("fork");
        }
    }
}

#else

void lb_note_public(const void *pointer, size_t size)
{
    (void)pointer, (void)size;
}

void lb_observe(const uint8_t *frames, size_t count, size_t calls, double seconds,
                char *const *files, size_t file_count)
{
    (void)frames, (void)count, (void)calls, (void)seconds, (void)files, (void)file_count;
}

#endif
