/* Mode "time": a dudect harness for any manifest.
 *
 * A chunk is a frame, followed by the table of pointers that lb_invoke() takes, so that nothing
 * but the call is left for the timed region. */
#include <math.h>
#include <time.h>
#include <unistd.h>

#include "lb_host.h"

/* The original has this misspelt, and a randombytes() that must not meet the code under test's. */
#define DUDECT_VISIBILITY_STATIC
#define DUDECT_VISIBLITY_STATIC
#define DUDECT_IMPLEMENTATION
#define randombytes lb_dudect_randombytes
#include "dudect.h" /* ours, or the one that the setting dudect_header names */
#ifndef DUDECT_BINS
#include "lb_foreign_dudect.h"
#endif

#define BATCH_BYTES (128 << 10) /* so that inputs stay in the second-level cache */
#define BATCH_SECONDS 0.05
#define EXTENSION 8 /* a suspicious t may use this many times the measurements and the time */

static uint64_t next_trace;

/* The original does not align its chunks. */
static uint8_t *frame_in(uint8_t *chunk)
{
    return chunk + (-(uintptr_t)chunk & 63);
}

static void *const *table_in(uint8_t *chunk)
{
    return (void *const *)(void *)(frame_in(chunk) + lb_the_plan->frame_size);
}

static void draw(uint64_t trace, uint8_t *frame)
{
    lb_draw(lb_the_plan, trace, lb_class(lb_the_plan->seed, trace) ? trace : LB_HELD_TRACE, frame);
}

/* Run `prepare`. If it writes only its frame, the fixed class gets a copy of its first result. */
static void prepare(uint8_t *chunk, unsigned is_random)
{
    static uint8_t *before, *after;
    const size_t size = lb_the_plan->frame_size;
    uint8_t *frame = frame_in(chunk);
    if (is_random || !lb_the_settings.prepares_frames_alone) {
        lb_prepare(table_in(chunk));
    } else if (before && !memcmp(before, frame, size)) {
        memcpy(frame, after, size);
    } else {
        before = before ? before : lb_allocate(2 * size);
        after = before + size;
        memcpy(before, frame, size);
        lb_prepare(table_in(chunk));
        memcpy(after, frame, size);
    }
}

void prepare_inputs(dudect_config_t *c, uint8_t *input_data, uint8_t *classes)
{
    for (size_t i = 0; i < c->number_measurements; i++, next_trace++) {
        classes[i] = (uint8_t)lb_class(lb_the_plan->seed, next_trace);
        draw(next_trace, frame_in(input_data + i * c->chunk_size));
        prepare(input_data + i * c->chunk_size, classes[i]);
    }
}

uint8_t do_one_computation(uint8_t *data)
{
    lb_invoke(table_in(data));
    return 0;
}

static void lay_out(dudect_ctx_t *ctx)
{
    for (size_t i = 0; i < ctx->config->number_measurements; i++) {
        uint8_t *frame = frame_in(ctx->input_data + i * ctx->config->chunk_size);
        void **table = (void **)(void *)(frame + lb_the_plan->frame_size);
        memset(frame, LB_CANARY, lb_the_plan->frame_size);
        for (size_t k = 0; k < lb_the_plan->slots; k++) {
            table[k] = frame + lb_the_plan->slot[k].offset;
        }
    }
}

/* Stop if a call of the last batch returned the wrong value, or wrote past a buffer. */
static void inspect(dudect_ctx_t *ctx)
{
    const size_t count = ctx->config->number_measurements;
    for (size_t i = 0; i < count; i++) {
        uint8_t *frame = frame_in(ctx->input_data + i * ctx->config->chunk_size);
        for (size_t k = 1; k < lb_the_plan->slots; k++) {
            const lb_slot *slot = &lb_the_plan->slot[k];
            if (slot->pointer && frame[slot->offset + lb_slot_bytes(slot)] != LB_CANARY) {
                draw(next_trace - count + i, frame);
                lb_guarded_call(frame); /* finds the place, if the call repeats itself */
                lb_report("overwrote %zu %zu\n", k, lb_slot_bytes(slot));
                _exit(1);
            }
        }
        uint64_t returned = 0;
        memcpy(&returned, frame, lb_the_plan->slot[0].size);
        if (lb_the_plan->check_return && returned != lb_the_plan->expected_return) {
            lb_report("returned %llu %llu\n", (unsigned long long)returned,
                      (unsigned long long)(next_trace - count + i + 1));
            _exit(1);
        }
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void start(dudect_ctx_t *ctx)
{
    size_t chunk = (lb_the_plan->frame_size + lb_the_plan->slots * sizeof(void *) + 63) / 64 * 64;
#ifndef DUDECT_BINS
    /* It drops 11 measurements of each batch, and sets its crops by the first. */
    dudect_config_t config = {chunk + 64, chunk < BATCH_BYTES / 256 ? BATCH_BYTES / chunk : 256};
    if (dudect_init(ctx, &config)) {
        lb_fail("dudect_init");
    }
    lay_out(ctx);
#else
    dudect_config_t config = {chunk, BATCH_BYTES / chunk < 20 ? 20 : BATCH_BYTES / chunk};
    if (dudect_init(ctx, &config)) {
        lb_fail("dudect_init");
    }
    lay_out(ctx);
    /* The warm-up doubles the batch while that is quick, so that a slow function is not taken for
     * one that hangs. Its times are thrown away. */
    for (size_t size = 1;; size *= 2) {
        double began = now();
        size = size < config.number_measurements ? size : config.number_measurements;
        ctx->config->number_measurements = size;
        ctx->batches = 0;
        lb_watchdog(1);
        dudect_measure(ctx);
        inspect(ctx);
        if (size == config.number_measurements || now() - began > BATCH_SECONDS) {
            return;
        }
    }
#endif
}

static void summarise(const dudect_ctx_t *ctx, const dudect_result_t *result)
{
    lb_report("result %.17g %d %.17g %.17g %.17g " DUDECT_UNIT "\n", result->t, result->order,
              result->kept, result->effect, result->error);
    lb_report("rules %g %d\n", DUDECT_THRESHOLD, DUDECT_ENOUGH_MEASUREMENTS);
    lb_report("counts %.0f %.0f\n", result->count[0], result->count[1]);
#ifdef DUDECT_BINS
    for (size_t bin = ctx->first_bin; bin <= ctx->last_bin; bin++) {
        if (ctx->bins[bin][0].count + ctx->bins[bin][1].count > 0) {
            lb_report("bin %lld %.0f %.0f\n", (long long)dudect_bin_start(bin),
                      ctx->bins[bin][0].count, ctx->bins[bin][1].count);
        }
    }
#else
    (void)ctx;
#endif
}

void lb_time(double measurements, double seconds, double suspicious)
{
    dudect_ctx_t ctx;
    dudect_result_t result;
    const double began = now();
    start(&ctx);
    /* Look at t each time the count has grown by a half, and at the end of the budget. */
    for (double next_look = fmin(measurements, 4 * DUDECT_ENOUGH_MEASUREMENTS);;) {
        const double first = (double)next_trace;
        const double deadline = began + seconds * (now() - began < seconds ? 1 : EXTENSION);
        double taken = 0;
        do {
            lb_watchdog(1);
            dudect_measure(&ctx);
            inspect(&ctx);
            taken = (double)next_trace - first;
        } while (taken < next_look && now() < deadline);
        result = dudect_result(&ctx);
        const double count = result.count[0] + result.count[1];
        const double used = fmax(count / measurements, (now() - began) / seconds);
        if (fabs(result.t) > DUDECT_THRESHOLD ||
            used >= (fabs(result.t) > suspicious ? EXTENSION : 1)) {
            break;
        }
        next_look = count < measurements ? fmin(count / 2, measurements - count) : count / 2;
    }
    summarise(&ctx, &result);
    dudect_free(&ctx);
}
