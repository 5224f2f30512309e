// Each argument names one way to go wrong. The tests find lines by their comments.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

struct config {
    char name[8];
    volatile int limit;
    volatile long totals[3];
} config = {"none", 10};

static int pipe_ends[2];
static sigjmp_buf recovery;
int *volatile nowhere;

static int open_files(void) {
    close(open("/dev/null", O_WRONLY | O_APPEND));
    return open("/no/such/app.conf", O_RDONLY | O_CLOEXEC) < 0; // open
}

static void feed(int signal) { write(pipe_ends[1], "ab", 2); }
static void do_nothing(int signal) {}

// Sends a signal once the parent sleeps in a system call.
static void signal_when_asleep(int signal, int call) {
    char path[64], text[16] = "";
    sprintf(path, "/proc/%d/wchan", getppid());
    for (; !strstr(text, call == 'r' ? "pipe" : "ep"); usleep(1000)) {
        int file = open(path, O_RDONLY);
        memset(text, 0, sizeof text);
        pread(file, text, sizeof text - 1, 0);
        close(file);
    }
    kill(getppid(), SIGWINCH);
    usleep(20000);
    kill(getppid(), signal);
    _exit(0);
}

// One read is restarted, and one wait fails. An ignored signal wakes each before that.
static int be_interrupted(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = feed, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    pipe(pipe_ends);
    dup2(pipe_ends[0], 77);

    char bytes[8];
    if (fork() == 0) signal_when_asleep(SIGUSR1, 'r');
    if (read(77, bytes, sizeof bytes) != 2) return 1;
    wait(NULL);

    struct epoll_event event;
    int poller = epoll_create1(0);
    if (fork() == 0) signal_when_asleep(SIGUSR2, 'e');
    return !(epoll_wait(poller, &event, 1, -1) == -1 && errno == EINTR);
}

static int print_in_pieces(void) {
    write(2, "first line\nout of ", 18);
    write(1, "other text", 10);
    struct iovec pieces[] = {{"che", 3}, {"ese: 7\nmore\n", 12}};
    writev(2, pieces, 2); // pieces
    return 0;
}

KEPT static const char *judge(int length) {
    if (length > 3) {
        config.limit++;
        return strdup("the name is far too long"); // message
    }
    return "fine";
}

static int print_through_stdio(int length) {
    const char *verdict = judge(length);
    for (int turn = 0; turn < 100; turn++) config.totals[0] += turn;
    printf("verdict: %s\n", verdict); // printf
    return 0;
}

static void *overrun(void *name) {
    char *volatile start = config.name;
    for (size_t at = 0; at < strlen(name); at++) start[at] = ((char *)name)[at]; // overrun
    return NULL;
}

static void *add_up(void *unused) {
    for (int turn = 0; turn < 500; turn++) __atomic_add_fetch(&config.totals[2], 1, __ATOMIC_RELAXED);
    return NULL;
}

static int corrupt(void) {
    pthread_t threads[4];
    config.limit = 20; // limit
    config.totals[1] = 5;
    pthread_create(threads, NULL, overrun, "too long!");
    pthread_join(threads[0], NULL);

    for (int index = 0; index < 4; index++) pthread_create(threads + index, NULL, add_up, NULL);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    return config.totals[2] != 2000;
}

static int break_pipe(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGUSR1, do_nothing);
    pipe(pipe_ends);
    close(pipe_ends[0]);
    int has_failed = write(pipe_ends[1], "x", 1) < 0 && errno == EPIPE; // pipe
    raise(SIGUSR1); // raise
    return !has_failed;
}

static void clean_up(void) { config.limit = 0; }

static int give_up(int status) {
    atexit(clean_up);
    if (status > 2) exit(status); // exit
    _exit(status); // at once
}

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both;

static void *lock_backwards(void *unused) {
    pthread_mutex_lock(&locks[1]);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&locks[0]); // backwards
    return NULL;
}

static int deadlock(void) {
    pthread_t thread;
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&thread, NULL, lock_backwards, NULL);
    pthread_mutex_lock(&locks[0]);
    pthread_barrier_wait(&both);
    write(1, "stuck\n", 6);
    pthread_mutex_lock(&locks[1]); // forwards
    return 0;
}

KEPT void handle(int worker) { config.limit = worker; }

// Three processes, one below the other, that work until their input ends.
static int serve(void) {
    int worker = 0;
    while (worker < 2 && fork() == 0) worker++;
    dprintf(1, "%d %d\n", worker, getpid());
    fcntl(0, F_SETFL, O_NONBLOCK);
    for (char byte; read(0, &byte, 1) != 0; usleep(2000)) handle(worker);
    wait(NULL);
    return 0;
}

static void raise_again(int number) {
    signal(number, SIG_DFL);
    raise(number);
}
static void abort_now(int signal) { abort(); }
static void exit_now(int signal) { _exit(9); }
static void recover(int signal) { siglongjmp(recovery, 1); }

static int fault(void (*handler)(int)) {
    signal(SIGSEGV, handler);
    if (!sigsetjmp(recovery, 1)) *nowhere = 1; // fault
    abort(); // later
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    if (!strcmp(way, "open")) return !open_files();
    if (!strcmp(way, "interrupted")) return be_interrupted();
    if (!strcmp(way, "pieces")) return print_in_pieces();
    if (!strcmp(way, "stdio")) return print_through_stdio(strlen(way));
    if (!strcmp(way, "corrupt")) return corrupt();
    if (!strcmp(way, "pipe")) return break_pipe();
    if (!strcmp(way, "exit")) return give_up(atoi(argv[2]));
    if (!strcmp(way, "deadlock")) return deadlock();
    if (!strcmp(way, "serve")) return serve();
    if (!strcmp(way, "reraise")) return fault(raise_again);
    if (!strcmp(way, "abort")) return fault(abort_now);
    if (!strcmp(way, "quit")) return fault(exit_now);
    if (!strcmp(way, "recover")) return fault(recover);
    assert(argc == 5); // assert
}
