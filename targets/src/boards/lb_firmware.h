/* The parts of the firmware. docs/boards.md describes its commands. */
#ifndef LB_FIRMWARE_H
#define LB_FIRMWARE_H

#include <stddef.h>

#include "lb_chip.h"
#include "lb_plan.h"

/* Generated from the manifest, by targets/platforms/image.py. */

typedef struct {
    uint64_t low, span, bits; /* a value is low + [0, span], and `bits` covers the span */
    uint64_t modulus;
    uint32_t offset, count; /* in the frame */
    uint32_t held;          /* where its fixed value lies in lb_held, unshared */
    const uint32_t *spans;  /* its secret bytes: pairs, then one that is never reached */
    uint8_t size, shares, varies, zero_masks;
    uint8_t compared; /* with the emulator's, after a call; a struct may hold addresses */
} lb_argument;

extern const lb_argument lb_arguments[]; /* the return value is the first */
extern const uint32_t lb_argument_count, lb_frame_size, lb_held_size;
extern uint8_t lb_frame[];
extern void *const lb_slots[];
void lb_prepare(void *const *slot);
void lb_triggered(void *const *slot); /* as lb_invoke(), but through lb_bracket() */

/* board.ld */

extern uint8_t lb_held[]; /* the RAM that nothing else takes, below the stack */

/* start.c */

void lb_reset_statics(void);

/* bracket.S */

typedef struct {
    uint32_t saved[9];
    uint32_t wipe; /* bytes of stack to clear before the call: a multiple of 4, and not 0 */
    uint32_t idle; /* turns of a loop of at least 3 cycles to wait after it: not 0 */
    void (*function)(void);
    uint32_t timer;  /* SysTick's value when it returned */
    uint32_t settle; /* turns of the same loop to wait before the trigger: not 0 */
} lb_bracketing;

extern lb_bracketing lb_bracketed;
void lb_bracket(void); /* takes and returns what lb_bracketed.function does */
void lb_launch(void *const *slot);
void lb_known_leak(void);

/* draw.c */

void lb_clear_outputs(void);
/* Fill the frame as lb_draw() does. The instructions that run do not depend on `is_fresh`. */
void lb_expand(uint64_t seed, uint64_t trace, uint32_t is_fresh);

/* serial.c */

enum { LB_OK, LB_UNKNOWN_COMMAND, LB_BAD_CRC, LB_TIMED_OUT, LB_BAD_LENGTH, LB_UNEXPECTED_ZERO };

typedef struct {
    uint8_t command, subcommand, size;
    uint8_t payload[253]; /* with the CRC */
} lb_request;

uint8_t lb_read_request(lb_request *request); /* returns a status */
/* `size` is 1 to LB_LONGEST_REPLY. */
void lb_write_reply(uint8_t command, const void *payload, size_t size);
#define LB_LONGEST_REPLY 100

/* commands.c */

void lb_serve(void);

#endif
