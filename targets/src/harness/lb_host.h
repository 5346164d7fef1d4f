/* The host harness: one program that calls the function under test, in one of these modes.
 *
 *     harness run     PLAN FRAMES REPORT [WATCHED...]
 *     harness prepare PLAN FRAMES REPORT
 *     harness touch   PLAN FRAMES REPORT
 *     harness explore PLAN FRAMES REPORT CALLS INSTRUCTIONS SECONDS
 *     harness taint   PLAN FRAMES REPORT CALLS ORIGINS REHEARSE SECONDS [WATCHED...]
 *     harness observe PLAN FRAMES REPORT CALLS SECONDS RECORDS PUBLIC OBSERVED...
 *     harness time    PLAN FRAMES REPORT MEASUREMENTS SECONDS SUSPICIOUS
 *
 * It writes what it saw to REPORT, an event to a line, which targets/host/program.py reads. The
 * last line is "done" unless the function crashed, hung or ended the process.
 */
#ifndef LB_HOST_H
#define LB_HOST_H

#include "lb_plan.h"

/* Generated from the manifest: call the function with the arguments that slot[1...] point to, and
 * store what it returns at slot[0]. */
void lb_invoke(void *const *slot);
/* Likewise the manifest's `prepare`, if it has one. */
void lb_prepare(void *const *slot);
/* Also from the manifest. */
typedef struct {
    unsigned call_seconds;     /* the processor time after which a call counts as never returning */
    int prepares_frames_alone; /* `prepare` keeps nothing outside the arguments */
} lb_settings;
extern const lb_settings lb_the_settings;

/* The file CALLS has one of these for each frame. A series is the calls from one that is `fresh`
 * to the next, and they share static data. The harness sets the last three fields. */
typedef struct {
    uint8_t fresh;
    uint8_t optional; /* the series is left out once SECONDS of processor time are used */
    uint8_t fails;    /* the series is known to fail, so a call that hangs is stopped early */
    uint8_t repeats;  /* it reaches no new code, so it is left out once memcheck has seen a flood */
    uint8_t stage;
    uint8_t reached_new_code, changed_static_data;
} lb_call;
enum { LB_NOT_MADE, LB_BEGUN, LB_RETURNED };

/* host_main.c */
extern const lb_plan *lb_the_plan;
void lb_report(const char *format, ...) __attribute__((format(printf, 1, 2)));
void lb_report_text(const char *text); /* as one word, in hexadecimal */
void lb_fail(const char *what) __attribute__((noreturn));
void *lb_map_file(const char *path, size_t *size); /* so that what is written reaches the file */
void *lb_allocate(size_t size);                    /* zeros, apart from the function's own heap */
double lb_processor_seconds(void);                 /* of this process and its ended children */

/* host_guard.c: buffers between guard pages, and the reporting of crashes and hangs. */
#define LB_CANARY 0xa5
extern void *lb_buffer[LB_MAX_SLOTS];
void lb_guard_start(void);
void lb_watchdog(unsigned slowdown); /* allow the function this many times its time, from now */
void lb_load(const uint8_t *frame);  /* into lb_buffer */
/* Call the function on a frame, in place. If it wrote outside a buffer, report that and exit. */
void lb_guarded_call(uint8_t *frame);
void lb_guarded_prepare(uint8_t *frame); /* the same for `prepare` alone */
/* Call it with slot k protected. If it touches the slot, exit with how it first touched the secret
 * bytes, or with LB_BESIDE if it was seen to touch only public ones. */
enum { LB_UNTOUCHED = 76, LB_BESIDE, LB_WRITTEN, LB_READ };
void lb_probing_call(const uint8_t *frame, size_t k);

/* host_static.c: the program's static and thread-local data, the harness's own included. */
void lb_save_static_data(void);
void lb_restore_static_data(void);
int lb_static_data_changed(void);

/* host_coverage.c: which of the listed instructions the function reaches. */
void lb_cover(void *instructions, size_t size);
void lb_coverage_begin(lb_call *call); /* a call that reaches new code is marked */
void lb_covered_invoke(void);

/* host_taint.c. Bit k of `origins` makes slot k secret, and bit 0 what the code itself marks. */
extern int lb_under_test; /* the function is running, and not the harness or `prepare` */
extern size_t lb_call_number;
void lb_taint(const uint8_t *frames, lb_call *calls, size_t count, uint64_t origins, int rehearse,
              double seconds);

/* host_watch.c */
void lb_report_libraries(void);
void lb_watch(char *const *files, size_t count);

/* host_observe.c. `files` are RECORDS, PUBLIC and the OBSERVED listings. */
void lb_observe(const uint8_t *frames, size_t count, size_t calls, double seconds,
                char *const *files, size_t file_count);
void lb_note_public(const void *pointer, size_t size); /* these bytes are declassified */

/* host_time.c */
void lb_time(double measurements, double seconds, double suspicious);

#endif
