/* The gadgets on one word, for every Cortex-M, in the instructions of the M0. The arithmetic is that
 * of masking_portable.c.
 *
 * Any two values that follow one another in a register, on an operand port or on a bus must be
 * independent of the secrets, taken together. That fixes the order of the instructions and of their
 * operands, so check any change with `leakbench check "gadget-*" --checks probing`. Keep interrupts
 * off: a handler that saves r4 to r7 would put two shares on the bus in turn.
 */
#include "masking.h"

#ifdef LB_MASK_THUMB
    .syntax unified
    .thumb

    .macro FUNCTION name
    .section .text.\name, "ax", %progbits
    .balign 4
    .global \name
    .type \name, %function
    .thumb_func
\name:
    .endm

    /* A core decodes the instructions after a jump, so they must have no operands. */
    .macro END name
    nop
    nop
    .size \name, . - \name
    .endm

    /* Put r3, a public pointer, on both ports and every bus, and in r6 and r7. */
    .macro SEPARATE
    str  r3, [sp]
    ldr  r6, [sp]
    movs r7, r3
    .endm

    /* r7 = r5 where r6 has ones, and r4 elsewhere. r4 and r5 must never follow one another. */
    .macro SELECT
    movs r7, r4
    bics r7, r6
    ands r6, r5
    eors r7, r6
    .endm

    /* The word at the top of the stack is SEPARATE's, and becomes the result. */
    .macro ENTER
    push {r3-r7, lr}
    .endm

    .macro LEAVE
    SEPARATE
    pop  {r0, r4-r7, pc}
    .endm

FUNCTION lb_mask_clear
    movs r0, #0
    movs r1, r0
    movs r2, r0
    movs r3, r0
    mov  r12, r0
    lsls r0, r0, #1         @ the shifter
    muls r0, r1, r0         @ the multiplier
#if __ARM_ARCH_ISA_THUMB == 2
    umlal r0, r1, r2, r3    @ its further inputs, and the third port
#endif
#ifdef __ARM_FEATURE_DSP
    smuad r0, r1, r2        @ its second product
#endif
    .rept 8
    push {r0-r3}
    .endr
    ldr  r0, [sp]
    add  sp, #128
    cmp  r0, r0
    bx   lr
END lb_mask_clear

FUNCTION lb_mask_refresh    @ r0 = x, r1 = random
    movs r3, r1
    ENTER
    ldm  r3!, {r4}
    ldr  r6, [r0]
    eors r6, r4
    str  r6, [r0]
    SEPARATE
    ldr  r6, [r0, #4]
    eors r6, r4
    str  r6, [r0, #4]
    LEAVE
END lb_mask_refresh

FUNCTION lb_mask_xor        @ r0 = z, r1 = x, r2 = y
    movs r3, r0
    push {r3, r6, r7, lr}
    .irp share, 0, 4
    ldr  r6, [r1, #\share]
    ldr  r7, [r2, #\share]
    eors r7, r6
    str  r7, [r0, #\share]
    SEPARATE
    .endr
    pop  {r0, r6, r7, pc}
END lb_mask_xor

FUNCTION lb_mask_and        @ r0 = z, r1 = x, r2 = y, r3 = random
    ENTER
    ldm  r3!, {r4}
    ldr  r5, [r2]
    eors r5, r4
    SEPARATE
    ldr  r6, [r2, #4]
    eors r5, r6             @ y XOR the random word
    .irp share, 0, 4
    SEPARATE
    ldr  r6, [r1, #\share]
    SELECT
    str  r7, [r0, #\share]
    .endr
    LEAVE
END lb_mask_and

FUNCTION lb_mask_carry      @ r0 = carry, r1 = x, r2 = y, r3 = random
    ENTER
    ldm  r3!, {r4}
    ldr  r5, [r0]
    ldr  r6, [r1]
    eors r5, r6
    eors r5, r4
    SEPARATE
    ldr  r6, [r0, #4]
    ldr  r7, [r1, #4]
    eors r6, r7
    eors r5, r6             @ carry XOR x XOR the random word
    .irp share, 0, 4
    SEPARATE
    ldr  r6, [r1, #\share]
    ldr  r7, [r2, #\share]
    eors r6, r7
    SELECT
    ldr  r6, [r1, #\share]
    eors r7, r6
    str  r7, [r0, #\share]
    .endr
    LEAVE
END lb_mask_carry
#endif

#if defined(__linux__) && defined(__ELF__)
    .section .note.GNU-stack, "", %progbits
#endif
