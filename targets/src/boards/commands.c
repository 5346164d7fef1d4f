/* The commands. capture/boards/firmware/link.py is their other end.
 *
 * A request's subcommand is a running number. Our replies begin with it, so a late one is known.
 */
#include "lb_firmware.h"

enum { MOST_CALLS = 64, PROTOCOL = 3 };
enum { FRAME, HELD, CYCLES };
enum { FIXED_VS_RANDOM, FIXED, UPLOADED, KNOWN_LEAK };

typedef struct {
    uint64_t seed, first;
    uint32_t wipe, settle, idle;
    uint16_t calls, mode;
} orders;

typedef struct {
    uint32_t area, offset, size;
} piece;

/* Filled in once the image is linked. */
__attribute__((section(".lb_hash"))) const volatile uint8_t lb_hash[32] = {0};

lb_bracketing lb_bracketed LB_KEPT;
static uint32_t cycles[MOST_CALLS] LB_KEPT;
static lb_request request LB_KEPT;

static uint8_t reply(const volatile void *payload, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        request.payload[1 + i] = ((const volatile uint8_t *)payload)[i];
    }
    request.payload[0] = request.subcommand;
    lb_write_reply('r', request.payload, 1 + size);
    return LB_OK;
}

typedef struct {
    uint32_t sum, salt;
} digest;

static uint32_t mix(uint32_t x)
{
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    return x ^ x >> 16;
}

static void absorb(digest *d, uint32_t offset, uint32_t size)
{
    typedef uint32_t __attribute__((may_alias)) word;
    uint32_t sum = d->sum, salt = d->salt;
    for (uint32_t at = offset; at < offset + size; at += 4) {
        sum += mix(*(const word *)(lb_frame + at) + (salt += 0x9E3779B9u));
    }
    *d = (digest){sum, salt};
}

/* Make one call. Return a digest of the trace's number, its inputs and its results. */
static uint32_t call(const orders *o, uint64_t trace)
{
    const uint32_t coin = lb_class(o->seed, trace);
    if (o->mode == KNOWN_LEAK) {
        uint32_t scratch;
        lb_bracketed.function = lb_known_leak;
        ((void (*)(uint32_t, uint32_t *))lb_bracket)(-coin, &scratch);
        return mix((uint32_t)trace + scratch);
    }
    digest d = {(uint32_t)trace, 0};
    lb_reset_statics();
    lb_clear_outputs();
    if (o->mode != UPLOADED) {
        lb_expand(o->seed, trace, coin & ~o->mode);
    }
    absorb(&d, 0, lb_frame_size);
    lb_prepare(lb_slots);
    lb_launch(lb_slots);
    for (const lb_argument *a = lb_arguments; a < lb_arguments + lb_argument_count; a++) {
        absorb(&d, a->offset, a->count * a->size * a->shares * a->compared);
    }
    return mix(d.sum);
}

static uint8_t go(void)
{
    orders o;
    memcpy(&o, request.payload, sizeof o);
    if (request.size != sizeof o || o.calls > MOST_CALLS || !o.wipe || o.wipe % 4 || !o.settle ||
        !o.idle) {
        return LB_BAD_LENGTH;
    }
    struct {
        uint32_t digest, fewest, most;
    } done = {0, UINT32_MAX, 0};
    lb_bracketed.wipe = o.wipe;
    lb_bracketed.settle = o.settle;
    lb_bracketed.idle = o.idle;
    for (uint32_t i = 0; i < o.calls; i++) {
        done.digest += call(&o, o.first + i);
        cycles[i] = LB_SYSTICK_PERIOD - lb_bracketed.timer;
        done.fewest = cycles[i] < done.fewest ? cycles[i] : done.fewest;
        done.most = cycles[i] > done.most ? cycles[i] : done.most;
    }
    return reply(&done, sizeof done);
}

/* Move a piece of an area: up, if the request brings its bytes, and else down. */
static uint8_t move(int up)
{
    uint8_t *const starts[] = {lb_frame, lb_held, (uint8_t *)cycles};
    const uint32_t sizes[] = {lb_frame_size, lb_held_size, sizeof cycles};
    piece p;
    memcpy(&p, request.payload, sizeof p);
    if (p.area > CYCLES || p.offset > sizes[p.area] || p.size > sizes[p.area] - p.offset ||
        request.size != sizeof p + (up ? p.size : 0) || (!up && p.size >= LB_LONGEST_REPLY)) {
        return LB_BAD_LENGTH;
    }
    if (up) {
        memcpy(starts[p.area] + p.offset, request.payload + sizeof p, p.size);
    }
    return reply(starts[p.area] + p.offset, up ? 0 : p.size);
}

static uint8_t obey(void)
{
    static const uint8_t version = PROTOCOL, commands[] = {'v', 'w', 'h', 'u', 'd', 'g'};
    switch (request.command) {
    case 'v':
        lb_write_reply('r', &version, 1);
        return LB_OK;
    case 'w':
        lb_write_reply('r', commands, sizeof commands);
        return LB_OK;
    case 'h':
        return reply(lb_hash, sizeof lb_hash);
    case 'u':
    case 'd':
        return move(request.command == 'u');
    case 'g':
        return go();
    default:
        return LB_UNKNOWN_COMMAND;
    }
}

void lb_serve(void)
{
    for (;;) {
        uint8_t status = lb_read_request(&request);
        status = status == LB_OK ? obey() : status;
        lb_write_reply('e', &status, 1);
    }
}
