// What every scene uses: checks, random numbers, `work`, busy threads and pipes.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long number;

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) ((condition) ? (void)0 : fail(__func__, __LINE__, #condition))
// The result of a call that must not return -1.
#define CALL(call) checked((call), __func__, __LINE__, #call)

// Every status that is meant lies below this one.
enum { FAILED_STATUS = 100 };

static char *own_path;
// A sampler traces a thread only for moments, in which no other tracer can have it.
static int is_sampled;

// Prints a line in one write, with no buffer for a fork to copy.
__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
    char line[512];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line - 1, format, values);
    va_end(values);
    strcat(line, "\n");
    if (write(STDOUT_FILENO, line, strlen(line)) < 0) _exit(FAILED_STATUS);
}

static _Noreturn void fail(const char *function, int line, const char *what) {
    say("FAILED in %s, line %d, thread %d of %d: %s (errno %d)", function, line, gettid(), getpid(), what, errno);
    _exit(FAILED_STATUS);
}

static long checked(long result, const char *function, int line, const char *what) {
    if (result == -1) fail(function, line, what);
    return result;
}

// The finaliser of SplitMix64.
static number mix(number first, number second) {
    number value = first * 0x9e3779b97f4a7c15 + second + 1;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

// Each thread has its own, and never draws in a loop whose length depends on timing.
static __thread number random_state;

static void reseed(number seed) { random_state = seed; }
static number draw(void) { return random_state = mix(random_state, 0); }
static int below(int limit) { return draw() % limit; }
static bool one_in(int chances) { return below(chances) == 0; }

// Up to 8 ms, and as often microseconds as milliseconds, to hit both narrow and wide windows.
static int some_microseconds(void) { return below(1 << below(14)); }

// The function that lbr watches. It adds the numbers up to `limit`.
__attribute__((noipa)) number work(number limit) {
    volatile number sum = 0;
    for (number term = 1; term <= limit; term++) sum += term;
    return sum;
}

static number checked_work(number limit) {
    number sum = work(limit);
    CHECK(sum == limit * (limit + 1) / 2);
    return sum;
}

static number some_work(void) {
    number result = 0;
    for (int calls = 1 + below(3); calls > 0; calls--) result += checked_work(below(40));
    return result;
}

// One turn of a busy loop. It yields, or on few cores each scene would last many time slices.
static void keep_busy(void) {
    checked_work(2000);
    sched_yield();
}

static pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    errno = pthread_create(&thread, NULL, run, argument);
    CHECK(errno == 0);
    return thread;
}

static number join(pthread_t thread) {
    void *result;
    errno = pthread_join(thread, &result);
    CHECK(errno == 0);
    return (number)result;
}

// Threads that are busy until they are told to stop.
struct crowd {
    pthread_t threads[4];
    int size;
    atomic_bool should_stop;
};

static void *be_busy(void *argument) {
    struct crowd *crowd = argument;
    while (!crowd->should_stop) keep_busy();
    return NULL;
}

static void start_crowd(struct crowd *crowd, int size) {
    crowd->size = size;
    crowd->should_stop = false;
    for (int index = 0; index < size; index++) crowd->threads[index] = start_thread(be_busy, crowd);
}

static void stop_crowd(struct crowd *crowd) {
    crowd->should_stop = true;
    for (int index = 0; index < crowd->size; index++) join(crowd->threads[index]);
}

static _Noreturn void *be_idle(void *unused) {
    (void)unused;
    for (;;) pause();
}

// Starts busy and idle threads that only the end of the process, or an exec, will stop.
static void start_bystanders(void) {
    static struct crowd crowd;
    start_crowd(&crowd, below(3));
    if (one_in(2)) start_thread(be_idle, NULL);
}

struct channel {
    int from, to;
};

static struct channel open_channel(void) {
    int ends[2];
    CALL(pipe(ends));
    return (struct channel){ends[0], ends[1]};
}

static void close_channel(struct channel channel) {
    CALL(close(channel.from));
    CALL(close(channel.to));
}

static void send_byte(int file) { CHECK(write(file, "x", 1) == 1); }

static void receive_byte(int file) {
    char byte;
    CHECK(read(file, &byte, 1) == 1);
}

static int wait_for(pid_t child, int options) {
    int status;
    CHECK(waitpid(child, &status, options) == child);
    return status;
}

static void expect_status(pid_t child, int options, int expected) {
    int status = wait_for(child, options);
    if (status != expected) say("child %d has the wait status %#x, not %#x", child, status, expected);
    CHECK(status == expected);
}

static void expect_exit(pid_t child, int code) { expect_status(child, 0, W_EXITCODE(code, 0)); }

static bool file_holds(const char *path, const char *text) {
    static char content[1 << 16];
    int file = CALL(open(path, O_RDONLY));
    size_t size = 0;
    for (long got; (got = CALL(read(file, content + size, sizeof content - 1 - size))) > 0;) size += got;
    CALL(close(file));
    content[size] = 0;
    return strstr(content, text);
}

// Once a process has been let go, nobody is left to take lbr's memory out of it.
static void check_nothing_is_left_mapped(void) {
    if (is_sampled) return;
    if (!file_holds("/proc/self/status", "Threads:\t1\n")) return;
    if (!file_holds("/proc/self/status", "TracerPid:\t0\n")) return;
    CHECK(!file_holds("/proc/self/maps", "/SYSV"));
    CHECK(!file_holds("/proc/self/maps", "/memfd:"));
}
