// Uses signals in one of many ways, named by its argument, and prints what it saw.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static volatile long count, seen[8];
static sigjmp_buf escape;
static int pipe_ends[2];

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    sigaction(number, &action, NULL);
}

static void mask(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(how, &set, NULL);
}

static void every(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void on_count(int number, siginfo_t *info, void *context) {
    seen[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) % 8] = info->si_value.sival_int;
    // A machine too slow to keep up with a timer must still get done.
    if (count >= 1000)
        every(0);
}

// Each of these faults in the middle of what becomes several instructions when it is translated.
extern char bad_call[], bad_push[], bad_return[], wild_return[], bad_divide[], bad_opcode[], no_opcode[], after_trap[];
void faults(int which, void *unmapped);
__asm__("faults: mov $10, %r10d; mov $11, %r11d; mov $12, %ecx; movabs $0x4141414141414141, %rdx; stc\n"
        "lea 0f(%rip), %rax; movslq (%rax,%rdi,4), %rdi; lea (%rax,%rdi), %rax; jmp *%rax\n"
        "0: .long bad_call-0b, 1f-0b, 2f-0b, 3f-0b, 4f-0b, bad_opcode-0b, no_opcode-0b, 5f-0b\n"
        "bad_call: call *(%rsi,%r11)\n"
        "1: lea 64(%rsi), %rsp; bad_push: call *%rax\n"
        "2: lea 64(%rsi), %rsp; bad_return: ret\n"
        "3: push %rdx; wild_return: ret\n"
        "4: mov $0, %edi; bad_divide: div %edi\n"
        "bad_opcode: ud2\n"
        "no_opcode: .byte 0x06\n"
        "5: int3; after_trap: ret");

static void on_fault(int number, siginfo_t *info, void *context) {
    char *places[] = {bad_call, bad_push, bad_return, wild_return, bad_divide, bad_opcode, no_opcode, after_trap};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    printf("signal %d code %d, pc right %d, address is pc %d, r10 %lld r11 %lld rcx %lld carry %lld, rsp %llx\n", number,
           info->si_code, (char *)registers[REG_RIP] == places[count], info->si_addr == places[count],
           registers[REG_R10], registers[REG_R11], registers[REG_RCX], registers[REG_EFL] & 1, registers[REG_RSP] & 15);
    siglongjmp(escape, 1);
}

static void on_skip(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] += 2;
    registers[REG_R11] = 99;
}

static void on_feed(int number, siginfo_t *info, void *context) {
    if (++count == 5)
        write(pipe_ends[1], "x", 1);
}

static int recurse(int depth) {
    volatile int frame[16] = {depth};
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static void on_overflow(int number, siginfo_t *info, void *context) { siglongjmp(escape, 1); }

static void *churn(void *unused) {
    unsigned long hash = 1;
    char text[32];
    for (int round = 0; round < 30000; round++) {
        snprintf(text, sizeof text, "%lu", hash);
        hash = hash * 31 + strtoul(text, NULL, 10) % 1000003;
    }
    return (void *)hash;
}

// Runs code that has not been translated yet, so that the engine has to trap.
static void do_something_new(void) { printf("%g\n", strtod("1e3", NULL)); }

static void count_trap(int number) { count++; }

// Each of these calls stops the thread for the tracer.
static void *keep_changing_protection(void *unused) {
    for (;;) mprotect(NULL, 0, PROT_READ);
}

int main(int argc, char **argv) {
    static char signal_stack[1 << 16];
    sigaltstack(&(stack_t){signal_stack, 0, sizeof signal_stack}, NULL);
    pipe(pipe_ends);
    struct sigaction old;
    sigset_t set;
    char byte;
#define CASE(name) if (strcmp(argv[1], name) == 0)
    CASE("faults") {
        for (int *number = (int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, 0}; *number; number++)
            handle(*number, on_fault, SA_ONSTACK);
        void *unmapped = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (count = 0; count < 8; count++)
            if (!sigsetjmp(escape, 1))
                faults(count, unmapped);
    }
    CASE("edit") {
        handle(SIGILL, on_skip, 0);
        long value;
        __asm__ volatile("xor %%r11d, %%r11d; ud2; mov %%r11, %0" : "=r"(value) : : "r11");
        printf("%ld\n", value);
    }
    CASE("overflow") {
        handle(SIGSEGV, on_overflow, SA_ONSTACK);
        puts(sigsetjmp(escape, 1) ? "caught" : recurse(0) ? "returned" : "");
    }
    CASE("restart") {
        handle(SIGALRM, on_feed, SA_RESTART);
        every(20000);
        printf("%zd\n", read(pipe_ends[0], &byte, 1));
        handle(SIGALRM, on_count, 0);
        printf("%d\n", read(pipe_ends[0], &byte, 1) == -1 && errno == EINTR);
        every(0);
    }
    CASE("suspend") {
        handle(SIGUSR1, on_count, 0);
        mask(SIG_BLOCK, SIGUSR1);
        raise(SIGUSR1);
        sigemptyset(&set);
        int result = sigsuspend(&set);
        sigprocmask(SIG_BLOCK, NULL, &set);
        printf("%d %ld %d\n", result, count, sigismember(&set, SIGUSR1));
    }
    CASE("real-time") {
        handle(SIGRTMIN, on_count, 0);
        mask(SIG_BLOCK, SIGRTMIN);
        for (int value = 1; value <= 6; value++)
            sigqueue(getpid(), SIGRTMIN, (union sigval){value});
        mask(SIG_UNBLOCK, SIGRTMIN);
        printf("%ld: %ld %ld %ld %ld %ld %ld\n", count, seen[0], seen[1], seen[2], seen[3], seen[4], seen[5]);
    }
    CASE("blocked-trap") {
        handle(SIGTRAP, on_count, 0);
        mask(SIG_BLOCK, SIGTRAP);
        raise(SIGTRAP);
        do_something_new();
        sigpending(&set);
        printf("%ld %d\n", count, sigismember(&set, SIGTRAP));
        mask(SIG_UNBLOCK, SIGTRAP);
        printf("%ld\n", count);
    }
    CASE("ignored-trap") {
        signal(SIGTRAP, SIG_IGN);
        do_something_new();
        raise(SIGTRAP);
        sigaction(SIGTRAP, NULL, &old);
        printf("%d\n", old.sa_handler == SIG_IGN);
        fflush(stdout);
        execlp("sh", "sh", "-c", "kill -TRAP $$; echo alive", NULL);
    }
    CASE("sent-trap") {
        pthread_t busy;
        signal(SIGTRAP, count_trap);
        pthread_create(&busy, NULL, keep_changing_protection, NULL);
        // A signal that is lost hangs here, until the alarm.
        alarm(100);
        for (long sent = 1; sent <= 1000; sent++) {
            pthread_kill(busy, SIGTRAP);
            while (count < sent) usleep(20);
        }
        printf("%ld\n", count);
        fflush(stdout);
        _exit(0);
    }
    CASE("ignored-wakeup") {
        if (!fork())
            _exit(usleep(20000));
        printf("%d\n", epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 300));
    }
    CASE("storm") {
        handle(SIGALRM, on_count, SA_RESTART);
        every(2000);
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            pthread_create(&threads[i], NULL, churn, NULL);
        mask(SIG_BLOCK, SIGALRM);
        for (int i = 0; i < 4; i++) {
            void *hash;
            pthread_join(threads[i], &hash);
            printf("%p\n", hash);
        }
    }
    CASE("job-control") {
        int status, child = fork();
        if (!child) {
            raise(SIGSTOP);
            _exit(read(pipe_ends[0], &byte, 1) + 6);
        }
        waitpid(child, &status, WUNTRACED);
        printf("stopped %d\n", WIFSTOPPED(status) ? WSTOPSIG(status) : 0);
        write(pipe_ends[1], "x", 1);
        usleep(50000);
        printf("stays %d\n", waitpid(child, &status, WNOHANG));
        kill(child, SIGCONT);
        waitpid(child, &status, 0);
        printf("exited %d\n", WEXITSTATUS(status));
    }
    CASE("die") raise(SIGUSR2);
    CASE("crash") *(volatile int *)0 = 1;
    return 0;
}
