/* The host harness's command line, and the modes that only call: "run", "prepare", "touch" and
 * "explore". */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lb_host.h"

const lb_plan *lb_the_plan;
static int report = -1;

void lb_report(const char *format, ...)
{
    /* No stdio stream and no heap: this also runs in a signal handler. */
    char text[256];
    va_list more;
    va_start(more, format);
    int length = vsnprintf(text, sizeof text, format, more);
    va_end(more);
    if (length < 0 || length >= (int)sizeof text || write(report, text, (size_t)length) != length) {
        lb_fail("writing the report");
    }
}

void lb_report_text(const char *text)
{
    lb_report(" x");
    for (; *text; text++) {
        lb_report("%02x", (unsigned char)*text);
    }
}

void lb_fail(const char *what)
{
    perror(what);
    _exit(1);
}

void *lb_map_file(const char *path, size_t *size)
{
    struct stat status;
    int file = open(path, O_RDWR);
    if (file < 0 || fstat(file, &status)) {
        lb_fail(path);
    }
    *size = (size_t)status.st_size;
    void *bytes = *size ? mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : NULL;
    if (bytes == MAP_FAILED) {
        lb_fail(path);
    }
    close(file);
    return bytes;
}

void *lb_allocate(size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) {
        lb_fail("mmap");
    }
    return bytes;
}

double lb_processor_seconds(void)
{
    const int whose[] = {RUSAGE_SELF, RUSAGE_CHILDREN};
    double seconds = 0;
    for (size_t i = 0; i < 2; i++) {
        struct rusage used;
        if (getrusage(whose[i], &used)) {
            lb_fail("getrusage");
        }
        seconds += (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                   1e-6 * (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    }
    return seconds;
}

/* Return the status with which a child ended. End the harness too, unless it is up to `most`. */
static int wait_for(pid_t child, int most)
{
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child) {
        lb_fail("fork");
    }
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    if (code < LB_UNTOUCHED || code > most) {
        lb_report("ended %d\nseconds %f\n", code, lb_processor_seconds());
        _exit(1);
    }
    return code;
}

/* Make one call in a child, so that it starts from fresh static data as an emulated call does.
 * Slot `probed` is protected, unless it is 0. Return how the function first touched that slot. */
static int call_in_child(uint8_t *frame, size_t probed)
{
    pid_t child = fork();
    if (child == 0) {
        lb_watchdog(1);
        if (probed) {
            lb_probing_call(frame, probed);
        } else {
            lb_guarded_call(frame);
        }
        _exit(LB_UNTOUCHED);
    }
    return wait_for(child, probed ? LB_READ : LB_UNTOUCHED);
}

/* Make each series of calls in a child of its own, until one crashes or hangs. */
static void explore(uint8_t *frames, lb_call *calls, size_t count, double seconds)
{
    lb_load(frames);
    lb_save_static_data();
    for (size_t i = 0; i < count; i++) {
        if (!calls[i].fresh || (calls[i].optional && lb_processor_seconds() > seconds)) {
            continue;
        }
        pid_t child = fork();
        if (child == 0) {
            do {
                calls[i].stage = LB_BEGUN;
                lb_coverage_begin(calls + i);
                lb_watchdog(1);
                lb_guarded_call(frames + i * lb_the_plan->frame_size);
                calls[i].changed_static_data = (uint8_t)lb_static_data_changed();
                calls[i].stage = LB_RETURNED;
            } while (++i < count && !calls[i].fresh &&
                     !(calls[i].optional && lb_processor_seconds() > seconds));
            _exit(LB_UNTOUCHED);
        }
        wait_for(child, LB_UNTOUCHED);
    }
}

/* Run `prepare` on each frame, and report if it keeps anything in static data. */
static void prepare_all(uint8_t *frames, size_t count)
{
    lb_load(frames);
    lb_save_static_data();
    for (size_t i = 0; i < count; i++) {
        lb_watchdog(1);
        lb_guarded_prepare(frames + i * lb_the_plan->frame_size);
        if (lb_static_data_changed()) {
            lb_report("kept\n");
            return;
        }
    }
}

static void find_unread_secrets(uint8_t *frames, size_t count)
{
    for (size_t k = 1; k < lb_the_plan->slots; k++) {
        const lb_slot *slot = &lb_the_plan->slot[k];
        int most = slot->secrecy == LB_SECRET && slot->pointer ? LB_UNTOUCHED : LB_READ;
        for (size_t i = 0; i < count && most != LB_READ; i++) {
            int touch = call_in_child(frames + i * lb_the_plan->frame_size, k);
            most = touch > most ? touch : most;
        }
        if (most != LB_READ) {
            static const char *const events[] = {"untouched", "beside", "written"};
            lb_report("%s %zu\n", events[most - LB_UNTOUCHED], k);
        }
    }
}

/* Prebuilt Rust code without `std` names this, and never calls it. */
__attribute__((weak)) void rust_eh_personality(void)
{
    abort();
}

/* The linker starts the program here, so that the sources may have a main() of their own. */
int __wrap_main(int argc, char **argv)
{
    size_t size;
    if (argc < 5 || (report = open(argv[4], O_WRONLY | O_CREAT | O_APPEND, 0600)) < 0) {
        lb_fail("usage: harness MODE PLAN FRAMES REPORT");
    }
    lb_the_plan = lb_map_file(argv[2], &size);
    uint8_t *frames = lb_map_file(argv[3], &size);
    size_t count = size / lb_the_plan->frame_size;
    lb_report_libraries(); /* before the harness loads its unwinder */
    lb_guard_start();

    if (!strcmp(argv[1], "run")) {
        lb_watch(argv + 5, (size_t)argc - 5);
        for (size_t i = 0; i < count; i++) {
            call_in_child(frames + i * lb_the_plan->frame_size, 0);
        }
    } else if (!strcmp(argv[1], "prepare")) {
        prepare_all(frames, count);
    } else if (!strcmp(argv[1], "touch")) {
        find_unread_secrets(frames, count);
    } else if (!strcmp(argv[1], "explore") && argc == 8) {
        void *instructions = lb_map_file(argv[6], &size);
        lb_cover(instructions, size);
        explore(frames, lb_map_file(argv[5], &size), count, atof(argv[7]));
    } else if (!strcmp(argv[1], "taint") && argc >= 9) {
        lb_watch(argv + 9, (size_t)argc - 9);
        lb_taint(frames, lb_map_file(argv[5], &size), count, (uint64_t)atof(argv[6]),
                 atof(argv[7]) != 0, atof(argv[8]));
    } else if (!strcmp(argv[1], "observe") && argc >= 10) {
        lb_observe(frames, count, (size_t)atof(argv[5]), atof(argv[6]), argv + 7, (size_t)argc - 7);
    } else if (!strcmp(argv[1], "time") && argc == 8) {
        lb_time(atof(argv[5]), atof(argv[6]), atof(argv[7]));
    } else {
        lb_fail("unknown mode");
    }
    lb_report("seconds %f\ndone\n", lb_processor_seconds());
    return 0;
}
