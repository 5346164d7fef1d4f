/* Mode "taint", run under valgrind: secrets are marked undefined, so that memcheck reports each
 * branch and address that depends on one. */
#include <stdarg.h>

#include "lb_host.h"
#include "lb_memcheck.h"
#include "leakbench.h"

#define MAX_SITES 4096
#define FLOOD 200000 /* errors, each of which costs memcheck a walk of the stack */
#define SLOWDOWN 200 /* of a call under valgrind, at the very most */

int lb_under_test;
size_t lb_call_number;

/* The wrappers of targets/toolchain/valgrind_wrappers.py, which nothing else refers to. They set a
 * byte here for each [[declassify]] table that they apply. */
extern const char lb_wrappers[] __attribute__((weak));
uint8_t lb_hook_applied[64];

/* What changes is kept apart from static data, which is restored between calls. */
static struct {
    uint64_t origins;
    int rehearsing, marked;
    size_t sites;
    struct {
        const char *reason, *file;
        int line;
    } declassified[MAX_SITES];
} *state;

void lb_declassify(const void *pointer, size_t size, const char *reason, const char *function,
                   const char *file, int line)
{
    lb_note_public(pointer, size);
    if (!state || !size) {
        return;
    }
    lb_ask_valgrind(LB_MAKE_DEFINED, (uintptr_t)pointer, size, 0);
    if (!lb_under_test) {
        return;
    }
    for (size_t i = 0; i < state->sites; i++) {
        if (state->declassified[i].reason == reason && state->declassified[i].file == file &&
            state->declassified[i].line == line) {
            return;
        }
    }
    if (state->sites < MAX_SITES) {
        state->declassified[state->sites].reason = reason;
        state->declassified[state->sites].file = file;
        state->declassified[state->sites++].line = line;
    }
    lb_report("declassified %d", line);
    lb_report_text(function);
    lb_report_text(file);
    lb_report_text(reason);
    lb_report("\n");
}

/* Where a secret meets uninitialised memory, memcheck names the origin that it came to know last.
 * After a rehearsal it knows those of all the function's variables, and not yet this request. */
static void make_undefined(const void *pointer, size_t size)
{
    if (!state->rehearsing) {
        lb_ask_valgrind(LB_MAKE_UNDEFINED, (uintptr_t)pointer, size, 0);
    }
}

void lb_classify(const void *pointer, size_t size)
{
    if (state && !state->marked) {
        state->marked = 1;
        lb_report("marked\n");
    }
    if (state && state->origins & 1) {
        make_undefined(pointer, size);
    }
}

/* If memcheck did not take the request, its silence would mean nothing. */
static void poison(uint8_t *secret, size_t size)
{
    uint8_t undefined_bits = 0;
    make_undefined(secret, size);
    lb_ask_valgrind(LB_GET_VBITS, (uintptr_t)secret, (uintptr_t)&undefined_bits, 1);
    if (undefined_bits != 0xff && !state->rehearsing) {
        lb_report("unpoisoned\n");
    }
}

/* Make the arguments' secret bytes undefined, and all their others defined, but for outputs. */
static void mark(int with_seed)
{
    for (size_t k = 1; k < lb_the_plan->slots; k++) {
        const lb_slot *slot = &lb_the_plan->slot[k];
        const uint64_t *span = (const uint64_t *)lb_the_plan + slot->spans;
        uint8_t *bytes = lb_buffer[k];
        if (slot->varies != LB_ZERO) {
            lb_ask_valgrind(LB_MAKE_DEFINED, (uintptr_t)bytes, lb_slot_bytes(slot), 0);
        }
        if (!(state->origins >> k & 1)) {
            continue;
        }
        for (size_t i = 0; i < slot->span_count; i++, span += 2) {
            poison(bytes + span[0], span[1] - span[0]);
        }
        if (slot->secrecy == LB_SECRET ? !slot->span_count
                                       : slot->secrecy == LB_SEED && with_seed) {
            poison(bytes, lb_slot_bytes(slot));
        }
    }
}

/* Print among valgrind's errors, so that each is known to belong to the last call before it. */
static void announce(const char *format, ...)
{
    va_list more;
    va_start(more, format);
    lb_ask_valgrind(LB_PRINT, (uintptr_t)format, (uintptr_t)&more, 0);
    va_end(more);
}

/* What `prepare` derives from secrets and keeps outside the inputs stays secret. */
static void call(const uint8_t *frame)
{
    lb_load(frame);
    mark(1);
    lb_ask_valgrind(LB_SILENCE_ERRORS, 1, 0, 0);
    lb_prepare(lb_buffer);
    lb_ask_valgrind(LB_SILENCE_ERRORS, -1ul, 0, 0);
    mark(0);
    lb_under_test = !state->rehearsing;
    lb_invoke(lb_buffer);
    lb_under_test = 0;
    for (size_t i = 0; lb_wrappers && i < sizeof lb_hook_applied; i++) {
        if (lb_hook_applied[i]) {
            lb_report("hook %zu\n", i);
        }
    }
}

/* Not inlined, so that the function is called from the same stack in a rehearsal. */
__attribute__((noinline)) static void make_calls(const uint8_t *frames, lb_call *calls,
                                                 size_t count, double seconds)
{
    double allowed = -1; /* counted from the first optional call */
    for (size_t i = 0; i < count; i++) {
        if (calls[i].optional) {
            allowed = allowed < 0 ? lb_processor_seconds() + seconds : allowed;
            if (lb_processor_seconds() > allowed) {
                return;
            }
        }
        if (state->rehearsing && calls[i].fails) {
            continue;
        }
        if (calls[i].repeats && lb_ask_valgrind(LB_COUNT_ERRORS, 0, 0, 0) > FLOOD) {
            continue;
        }
        if (calls[i].fresh) {
            lb_restore_static_data();
        }
        lb_call_number = i;
        announce("call %lu\n", (unsigned long)i);
        lb_watchdog(calls[i].fails ? 1 : SLOWDOWN);
        calls[i].stage = state->rehearsing ? LB_NOT_MADE : LB_BEGUN;
        call(frames + i * lb_the_plan->frame_size);
        calls[i].stage = state->rehearsing ? LB_NOT_MADE : LB_RETURNED;
    }
}

void lb_taint(const uint8_t *frames, lb_call *calls, size_t count, uint64_t origins, int rehearse,
              double seconds)
{
    state = lb_allocate(sizeof *state);
    state->origins = origins;
    lb_save_static_data();
    /* A rehearsal makes the calls once before, with nothing secret and no error reported. */
    lb_ask_valgrind(LB_SILENCE_ERRORS, 1, 0, 0);
    for (volatile int left = rehearse; left >= 0; left--) {
        state->rehearsing = left;
        if (!left) {
            lb_ask_valgrind(LB_SILENCE_ERRORS, -1ul, 0, 0);
        }
        make_calls(frames, calls, count, seconds);
    }
}
