/* Mode "taint", run under valgrind: secrets are marked undefined, so that memcheck reports each
 * branch and address that depends on one. */
#include "lb_host.h"
#include "leakbench.h"

#define MAX_SITES 4096

/* Memcheck's client requests. Valgrind keeps their numbers and the way to make one as an ABI. */
enum { MEMCHECK = 'M' << 24 | 'C' << 16 };
enum { MAKE_UNDEFINED = MEMCHECK + 1, MAKE_DEFINED = MEMCHECK + 2, GET_VBITS = MEMCHECK + 8 };

static int tainting;

/* Rotations that add up to nothing, then a move of a register to itself: valgrind looks for them,
 * and a real processor leaves the answer at 0. */
static unsigned long ask_memcheck(unsigned long request, const void *address, unsigned long a,
                                  unsigned long b)
{
    volatile unsigned long block[6] = {request, (unsigned long)address, a, b};
#if defined(__x86_64__)
    unsigned long answer = 0;
    __asm__ volatile("rol $3, %%rdi\n\trol $13, %%rdi\n\trol $61, %%rdi\n\trol $51, %%rdi\n\t"
                     "xchg %%rbx, %%rbx"
                     : "+d"(answer)
                     : "a"(block)
                     : "cc", "memory");
#elif defined(__aarch64__)
    register unsigned long answer __asm__("x3") = 0;
    register volatile unsigned long *question __asm__("x4") = block;
    __asm__ volatile("ror x12, x12, #3\n\tror x12, x12, #13\n\tror x12, x12, #51\n\t"
                     "ror x12, x12, #61\n\torr x10, x10, x10"
                     : "+r"(answer)
                     : "r"(question)
                     : "cc", "memory");
#else
    unsigned long answer = 0 * block[0];
#endif
    return answer;
}

static void report_text(const char *text)
{
    lb_report(" x");
    for (; *text; text++) {
        lb_report("%02x", (unsigned char)*text);
    }
}

void lb_declassify(const void *pointer, size_t size, const char *reason, const char *function,
                   const char *file, int line)
{
    static struct {
        const char *reason, *file;
        int line;
    } seen[MAX_SITES];
    static size_t sites;
    if (!tainting) {
        return;
    }
    ask_memcheck(MAKE_DEFINED, pointer, size, 0);
    for (size_t i = 0; i < sites; i++) {
        if (seen[i].reason == reason && seen[i].file == file && seen[i].line == line) {
            return;
        }
    }
    if (sites < MAX_SITES) {
        seen[sites].reason = reason;
        seen[sites].file = file;
        seen[sites++].line = line;
    }
    lb_report("declassified %d", line);
    report_text(function);
    report_text(file);
    report_text(reason);
    lb_report("\n");
}

/* Return whether memcheck took the request: if not, its silence would mean nothing. */
static int poison(void *secret, size_t size)
{
    uint8_t undefined_bits = 0;
    ask_memcheck(MAKE_UNDEFINED, secret, size, 0);
    ask_memcheck(GET_VBITS, secret, (unsigned long)&undefined_bits, 1);
    return undefined_bits == 0xff;
}

void lb_taint(const uint8_t *frames, size_t count)
{
    tainting = 1;
    for (size_t i = 0; i < count; i++) {
        lb_load(frames + i * lb_the_plan->frame_size);
        for (size_t k = 1; k < lb_the_plan->slots; k++) {
            const lb_slot *slot = &lb_the_plan->slot[k];
            if (slot->role == LB_SECRET && !poison(lb_buffer[k], lb_slot_bytes(slot))) {
                lb_report("unpoisoned\n");
                return;
            }
        }
        lb_invoke(lb_buffer);
    }
}
