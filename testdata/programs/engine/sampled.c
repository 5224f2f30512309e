// Each case works for as many seconds as its second argument says, at something that a burst must
// not disturb. It prints "ok" unless it has noticed anything.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (printf("FAILED at line %d: %s\n", __LINE__, strerror(errno)), exit(1)))
#define APART __attribute__((noipa))

static char **words;
static double deadline;
static volatile long sum;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int goes_on(void) { return now() < deadline; }

static inline __attribute__((always_inline)) void spin(long rounds) {
    for (long i = 0; i < rounds; i++) sum += i;
}

static void spin_for(double seconds) {
    for (double end = now() + seconds; now() < end;) spin(10000);
}

static pthread_t start(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
    return thread;
}

// Calls three functions in turn, for ever in the same order.
APART void step_0(void) { sum += 1; }
APART void step_1(void) { sum += 2; }
APART void step_2(void) { sum += 3; }
static void cycle(void) {
    void (*volatile steps[])(void) = {step_0, step_1, step_2};
    while (goes_on())
        for (int i = 0; i < 300000; i++) steps[i % 3]();
}

APART void *in_thread(void *unused) {
    while (goes_on()) spin(100000);
    return NULL;
}
APART void in_child(void) {
    while (goes_on()) spin(100000);
}
APART void after_exec(void) {
    while (goes_on()) spin(100000);
}
static void *sleeper(void *unused) { return pause(), NULL; }
static void family(void) {
    for (int i = 0; i < 100; i++) start(sleeper, NULL);
    pthread_t thread = start(in_thread, NULL);
    if (fork() == 0) {
        in_child();
        execl("/proc/self/exe", "app", "after-exec", words[2], NULL);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    pthread_join(thread, NULL);
}

// None of these may fail with EINTR.
static void waits(void) {
    int epoll = epoll_create1(0);
    struct timespec moment = {0, 1000};
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    for (long round = 0; goes_on(); round++) {
        // A stop takes longer to arrive than the other stretches last, so only this one gets bursts.
        if (round % 100 == 0) spin_for(0.02);
        spin(20000);
        CHECK(round % 8 || epoll_wait(epoll, &event, 1, 1) == 0);
        spin(20000);
        CHECK(sigtimedwait(&none, NULL, &moment) == -1 && errno == EAGAIN);
        spin(20000);
        CHECK(nanosleep(&moment, NULL) == 0);
    }
}

// Each of these moves all that it is asked to, and in order.
enum { BYTES = 2 << 20, CUT = 777777 };
static unsigned char sent[BYTES], received[BYTES];
static void *receive(void *end) {
    for (;;) {
        ssize_t got = recv((long)end, received, BYTES, MSG_WAITALL);
        if (got == 0) return NULL;
        CHECK(got == BYTES && memcmp(sent, received, BYTES) == 0);
    }
}
static void transfers(void) {
    static char scratch[BYTES];
    int pair[2], zeros = open("/dev/zero", O_RDONLY);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && getrandom(sent, BYTES, 0) == BYTES);
    pthread_t receiver = start(receive, (void *)(long)pair[1]);
    struct iovec parts[] = {{sent, CUT}, {sent, 0}, {sent + CUT, BYTES - CUT}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    while (goes_on()) {
        CHECK(write(pair[0], sent, BYTES) == BYTES);
        CHECK(writev(pair[0], parts, 3) == BYTES);
        CHECK(send(pair[0], sent, BYTES, 0) == BYTES);
        CHECK(sendmsg(pair[0], &message, 0) == BYTES);
        CHECK(read(zeros, scratch, BYTES) == BYTES);
        CHECK(getrandom(scratch, BYTES / 8, 0) == BYTES / 8);
        spin(200000);
    }
    close(pair[0]);
    pthread_join(receiver, NULL);
}

// The maps look the same before and after each patch.
int patched(void);
__asm__(".text; .balign 4096; .type patched, @function; patched: mov $0, %eax; ret;"
        ".size patched, 6; .balign 4096");
static void patches(void) {
    unsigned char *generated = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int value = 1; goes_on(); value++) {
        CHECK(mprotect(patched, 4096, PROT_READ | PROT_WRITE) == 0);
        memcpy((char *)patched + 1, &value, sizeof value);
        CHECK(mprotect(patched, 4096, PROT_READ | PROT_EXEC) == 0);
        memcpy(generated, patched, 6);
        for (int i = 0; i < 100000; i++) CHECK(patched() == value && ((int (*)(void))generated)() == value);
    }
}

// Runs through far more code than a small cache holds.
static void sprawl(void) {
    enum { STEPS = 1 << 20 };
    unsigned char *code = mmap(NULL, 2 * STEPS + 3, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *next = code;
    next = mempcpy(next, "\x31\xc0", 2);  // xor eax, eax
    for (int i = 1; i <= STEPS; i++) next = mempcpy(next, i % 512 ? "\xff\xc0" : "\xeb\x00", 2);  // inc, or jmp
    *next = 0xc3;  // ret
    while (goes_on()) CHECK(((int (*)(void))code)() == STEPS - STEPS / 512);
}

// Two libraries take turns at one address, and each has a caller of its own.
APART void call_first(int (*plugin)(void)) {
    for (int i = 0; i < 50000; i++) CHECK(plugin() == 1);
}
APART void call_second(int (*plugin)(void)) {
    for (int i = 0; i < 50000; i++) CHECK(plugin() == 2);
}
static void plugins(void) {
    for (int turn = 0; goes_on(); turn ^= 1) {
        void *library = dlopen(words[3 + turn], RTLD_NOW);
        (turn ? call_second : call_first)(dlsym(library, "plugin"));
        dlclose(library);
    }
}

// Handlers see the program's own addresses, and no signal is lost.
extern char faulting[];
static volatile long faults, queued;
static void on_fault(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(registers[REG_RIP] == (greg_t)faulting && registers[REG_R11] == 11 && info->si_addr == (void *)8);
    registers[REG_RIP] += 2;
    faults++;
}
static void on_queued(int signal, siginfo_t *info, void *context) {
    Dl_info found;
    CHECK(dladdr((void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], &found));
    CHECK(info->si_value.sival_int == queued++);
}
static void *send_signals(void *target) {
    long count = 0;
    for (; goes_on(); usleep(200))
        CHECK(pthread_sigqueue((pthread_t)target, SIGRTMIN, (union sigval){count++}) == 0);
    return (void *)count;
}
static void signals(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    action.sa_sigaction = on_queued;
    sigaction(SIGRTMIN, &action, NULL);
    pthread_t sender = start(send_signals, (void *)pthread_self());
    for (long round = 1; goes_on(); round++) {
        if (round % 10000 == 1) spin_for(0.02);
        spin(3000);
        __asm__ volatile("mov $11, %%r11; mov $8, %%eax; faulting: mov (%%rax), %%eax" ::: "rax", "r11", "memory");
        CHECK(faults == round);
    }
    void *count;
    pthread_join(sender, &count);
    CHECK(queued == (long)count);
}

static void uses_gs(void) {
    static long own = 4711;
    CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, &own) == 0);
    while (goes_on()) {
        long value;
        spin(3000);
        __asm__ volatile("mov %%gs:0, %0" : "=r"(value));
        CHECK(value == own);
    }
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*play)(void);
    } cases[] = {{"cycle", cycle},     {"family", family},       {"after-exec", after_exec},
                 {"waits", waits},     {"transfers", transfers}, {"patches", patches},
                 {"plugins", plugins}, {"signals", signals},     {"gs", uses_gs},
                 {"sprawl", sprawl}};
    words = arguments;
    deadline = now() + atof(words[2]);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(cases[i].name, words[1]) == 0) return cases[i].play(), puts("ok") < 0;
    return 2;
}
