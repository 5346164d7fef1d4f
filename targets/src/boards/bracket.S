/* The trigger, around one call and nothing else. In ARMv6-M, so it serves every board.
 *
 * The function saves and overwrites registers and stack that the firmware has used, and those have
 * held the class and unmasked secrets. That would be a leak of our making, so they are cleared.
 */
#include "lb_chip.h"

#define SAVED_LR 32 /* offsets in lb_bracketing */
#define TIMER 48
#define SETTLE 52

    .syntax unified
    .thumb

.macro function name
    .section .text.\name, "ax", %progbits
    .balign 4
    .global \name
    .type \name, %function
\name:
.endm

/* Call lb_triggered(r0), with the registers that it may pass on unused cleared. */
function lb_launch
    push {r4, lr}
    movs r1, #0
    movs r2, #0
    movs r3, #0
#ifdef __ARM_FP
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    vmov d\n, r1, r1
    .endr
#endif
    bl lb_triggered
    pop {r4, pc}

/* Saves nothing on the stack, where the function finds its further arguments. */
function lb_bracket
    mov ip, r0
    ldr r0, =lb_bracketed
    stm r0!, {r4-r7}
    mov r4, r8
    mov r5, r9
    mov r6, r10
    mov r7, r11
    stm r0!, {r4-r7}
    mov r4, lr
    stm r0!, {r4}
    ldm r0!, {r5-r7} /* wipe, idle, function */
    mov r0, ip
    mov ip, r7

    movs r4, #0
    mov r7, sp
    subs r5, r7, r5
1:  str r4, [r5, r4]
    adds r5, #4
    cmp r5, r7
    bne 1b
    mov r9, r4
    mov r10, r4
    mov r11, r4
#if __ARM_ARCH > 6
    umlal r9, r10, r4, r4 /* all four operand buses */
#endif

    /* The supply remembers how the inputs were handled, and must settle before it is sampled. */
    ldr r5, =lb_bracketed
    ldr r5, [r5, #SETTLE]
3:  subs r5, #1
    bne 3b

    ldr r5, =LB_TRIGGER_LOWER
    mov r8, r5
    ldr r4, =LB_TRIGGER_PORT
    ldr r5, =LB_TRIGGER_RAISE
    ldr r7, =LB_SYSTICK_VALUE
    str r7, [r7] /* any write starts a period */
    str r5, [r4]
    mov r5, r8
    blx ip
    str r5, [r4, #LB_TRIGGER_LOWER_OFFSET]
    ldr r7, [r7]

    /* The scope may still be recording, and must see nothing of what follows. */
2:  subs r6, #1
    bne 2b

    ldr r2, =lb_bracketed
    str r7, [r2, #TIMER]
    ldr r3, [r2, #SAVED_LR]
    adds r2, #16
    ldm r2!, {r4-r7}
    mov r8, r4
    mov r9, r5
    mov r10, r6
    mov r11, r7
    subs r2, #32
    ldm r2!, {r4-r7}
    bx r3
    .ltorg

/* The control that any working set-up sees: r0, all zeros or all ones, goes to [r1] and back. */
function lb_known_leak
    movs r3, #0
    .rept 8
    str r3, [r1]
    ldr r2, [r1]
    str r0, [r1]
    ldr r2, [r1]
    .endr
    bx lr
