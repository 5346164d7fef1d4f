/* A plan says how to draw the arguments of one call, as a "frame" of bytes.
 *
 * targets/inputs.py writes plans. The emulator's bindings and the host harness both draw frames
 * with this code, so every check sees the same inputs. Little-endian machines only.
 */
#ifndef LB_PLAN_H
#define LB_PLAN_H

#include <stddef.h>
#include <string.h>

#include "lb_random.h"

/* The return value, the arguments, and the inputs of `prepare` and of the random numbers. */
#define LB_MAX_SLOTS 36

/* The trace whose draw is held, for an argument that the manifest gives no fixed value. */
#define LB_HELD_TRACE (~(uint64_t)0)

enum { LB_ZERO, LB_NEVER, LB_BY_CLASS, LB_ALWAYS };
enum { LB_PUBLIC, LB_SECRET, LB_SEED }; /* prepare's seed is secret until that returns */
enum { LB_INTEGER, LB_FLOAT_IN_RANGE, LB_FLOAT_FINITE };

typedef struct {
    uint64_t varies, kind;
    uint64_t offset, size, count; /* in the frame: `count` elements of `size` bytes to a share */
    uint32_t pointer;             /* passed by address */
    uint32_t beside;              /* the bytes that are not shares, of structs that hold shares */
    uint64_t low, span;           /* values are low + [0, span]; for floats, the bits of doubles */
    uint64_t shares, modulus;     /* modulus 0: shared by XOR */
    uint32_t zero_masks;
    uint32_t sharing; /* where its lb_sharing starts, in words from the plan's start; or 0 */
    uint64_t held;    /* where the held elements start, in words from the plan's start; or 0 */
    uint64_t secrecy;
    uint64_t spans,
        span_count; /* likewise: pairs of bytes, if only those between them are secret */
} lb_slot;

/* Describes shares that `modulus` cannot, or that do not lie one array after another. It is
 * followed by the position of each element of the first share, then of the second, and so on. */
typedef struct {
    uint64_t adds, most; /* shares are in [0, most], and add up modulo most + 1, or else by XOR */
} lb_sharing;

typedef struct {
    uint64_t seed, frame_size, slots;
    uint64_t check_return, expected_return;
    lb_slot slot[LB_MAX_SLOTS];
} lb_plan;

static inline size_t lb_slot_bytes(const lb_slot *slot)
{
    return (size_t)(slot->size * slot->count * slot->shares) + slot->beside;
}

/* Return 0 if the trace's secrets are the fixed ones, and 1 if they are fresh. */
static inline unsigned lb_class(uint64_t seed, uint64_t trace)
{
    lb_random r = lb_random_start(seed, trace, LB_STREAM_CLASS);
    return lb_random_word(&r) >> 31;
}

static inline void lb_store(uint8_t *to, uint64_t value, uint64_t size)
{
    /* Constant sizes, so that each becomes one store. */
    if (size == 1) {
        memcpy(to, &value, 1);
    } else if (size == 2) {
        memcpy(to, &value, 2);
    } else if (size == 4) {
        memcpy(to, &value, 4);
    } else {
        memcpy(to, &value, 8);
    }
}

static inline uint64_t lb_all_bits(const lb_slot *slot)
{
    return ~(uint64_t)0 >> (64 - 8 * slot->size);
}

/* Return the bits of a float or double. */
static inline uint64_t lb_draw_float(const lb_slot *slot, lb_random *r)
{
    uint64_t bits = 0;
    if (slot->kind == LB_FLOAT_FINITE) {
        uint64_t exponent = slot->size == 4 ? 0x7f800000u : (uint64_t)0x7ff << 52;
        do {
            bits = lb_random_upto(r, lb_all_bits(slot));
        } while ((bits & exponent) == exponent);
        return bits;
    }
    double low, span;
    memcpy(&low, &slot->low, 8);
    memcpy(&span, &slot->span, 8);
    double value = low + span * ((double)lb_random_upto(r, ((uint64_t)1 << 53) - 1) * 0x1p-53);
    float narrow = (float)value;
    memcpy(&bits, slot->size == 4 ? (void *)&narrow : (void *)&value, slot->size == 4 ? 4 : 8);
    return bits;
}

/* Store the shares of element i, whose value is `value`, in the slot's bytes at `to`. */
static inline void lb_split(const lb_plan *plan, const lb_slot *slot, lb_random *masks,
                            uint64_t value, uint64_t i, uint8_t *to)
{
    const uint64_t *words = (const uint64_t *)plan + slot->sharing, *positions = words + 2;
    lb_sharing how = {slot->modulus != 0, slot->modulus ? slot->modulus - 1 : lb_all_bits(slot)};
    if (slot->sharing) {
        memcpy(&how, words, sizeof how);
    }
    const uint64_t q = how.most + 1; /* 0 stands for 2^64 */
    /* A negative value is sign-extended, and the manifest's range keeps it above -q. */
    value += how.adds && value > how.most ? q : 0;
    for (uint64_t left = slot->shares; left--; i += slot->count) {
        const uint64_t share = !left              ? value
                               : slot->zero_masks ? 0
                                                  : lb_random_upto(masks, how.most);
        lb_store(to + (slot->sharing ? positions[i] : i) * slot->size, share, slot->size);
        value = how.adds ? value - share + (value < share ? q : 0) : value ^ share;
    }
}

static inline uint64_t lb_element(const lb_plan *plan, const lb_slot *slot, uint64_t from,
                                  lb_random *r, uint64_t i)
{
    if (from == LB_HELD_TRACE && slot->held) {
        return ((const uint64_t *)plan)[slot->held + i];
    }
    return slot->kind == LB_INTEGER ? slot->low + lb_random_upto(r, slot->span)
                                    : lb_draw_float(slot, r);
}

/* Put the held value back in all but the secret spans, which ascend. */
static inline void lb_hold_the_rest(const lb_plan *plan, const lb_slot *slot, uint64_t stream,
                                    uint8_t *to)
{
    const uint64_t *span = (const uint64_t *)plan + slot->spans, *end = span + 2 * slot->span_count;
    lb_random held = lb_random_start(plan->seed, LB_HELD_TRACE, stream);
    for (uint64_t i = 0, at = 0; i < slot->count; i++, at += slot->size) {
        uint64_t value = lb_element(plan, slot, LB_HELD_TRACE, &held, i);
        span += span < end && at >= span[1] ? 2 : 0;
        if (span == end || at < span[0]) {
            lb_store(to + at, value, slot->size);
        }
    }
}

/* Fill the slots of `frame` for `trace`, with the secrets of trace `reference`.
 * That is the trace itself in the fresh class, and LB_HELD_TRACE in the fixed class. */
static inline void lb_draw(const lb_plan *plan, uint64_t trace, uint64_t reference, uint8_t *frame)
{
    for (uint64_t k = 0; k < plan->slots; k++) {
        const lb_slot slot = plan->slot[k];
        uint8_t *to = frame + slot.offset;
        if (slot.varies == LB_ZERO || slot.beside) {
            memset(to, 0, lb_slot_bytes(&slot));
        }
        if (slot.varies == LB_ZERO) {
            continue;
        }
        uint64_t from = slot.varies == LB_ALWAYS ? trace : reference;
        from = slot.varies == LB_NEVER ? LB_HELD_TRACE : from;
        uint64_t stream = LB_STREAM_ARGS + 2 * (k - 1);
        lb_random values = lb_random_start(plan->seed, from, stream);
        lb_random masks = slot.shares > 1 ? lb_random_start(plan->seed, trace, stream + 1) : values;
        for (uint64_t i = 0; i < slot.count; i++) {
            const uint64_t value = lb_element(plan, &slot, from, &values, i);
            if (slot.shares > 1) {
                lb_split(plan, &slot, &masks, value, i, to);
            } else {
                lb_store(to + i * slot.size, value, slot.size);
            }
        }
        if (slot.span_count && slot.shares == 1) {
            lb_hold_the_rest(plan, &slot, stream, to);
        }
    }
}

#endif
