/* Memcheck's client requests. Valgrind keeps their numbers, and the way to make one, as an ABI. */
#ifndef LB_MEMCHECK_H
#define LB_MEMCHECK_H

#define LB_MEMCHECK_REQUEST(number) (0x4d430000ul + (number))
#define LB_MAKE_UNDEFINED LB_MEMCHECK_REQUEST(1)
#define LB_MAKE_DEFINED LB_MEMCHECK_REQUEST(2)
#define LB_GET_VBITS LB_MEMCHECK_REQUEST(8)
#define LB_RUNNING_ON_VALGRIND 0x1001ul
#define LB_DISCARD_TRANSLATIONS 0x1002ul
#define LB_COUNT_ERRORS 0x1201ul
#define LB_PRINT 0x1403ul          /* a format, and a pointer to its va_list */
#define LB_SILENCE_ERRORS 0x1801ul /* by 1, and -1 to undo it */

/* Rotations that add up to nothing, then a move of a register to itself: valgrind looks for them,
 * and a real processor leaves the answer at 0. */
static inline unsigned long lb_ask_valgrind(unsigned long request, unsigned long a, unsigned long b,
                                            unsigned long c)
{
    volatile unsigned long block[6] = {request, a, b, c, 0, 0};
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
#elif defined(LEAKBENCH_HOST)
    unsigned long answer = 0 * block[0]; /* the harness notices that nothing was marked */
#else
#error "valgrind can be asked only on x86-64 and AArch64"
#endif
    return answer;
}

#endif
