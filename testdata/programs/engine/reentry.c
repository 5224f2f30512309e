// Brings control back to a function's first instruction within one call, in the way that its argument names.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>

#define CASE(name) if (!strcmp(argv[1], name))
#define FUNCTION(name, body) \
    __asm__(".text; .globl " #name "; .type " #name ", @function; " #name ": " body "; .size " #name ", . - " #name)

// Each counts `*left` down: by a conditional, by a plain jump, and by really calling itself.
FUNCTION(drain, "subl $1, (%rdi); jg drain; xorl %eax, %eax; ret");
FUNCTION(spill, "subl $1, (%rdi); jle 1f; jmp spill; 1: ret");
FUNCTION(recur, "subl $1, (%rdi); jle 1f; call recur; 1: ret");
FUNCTION(load, "movl (%rdi), %eax; ret");
int drain(int *left), spill(int *left), recur(int *left), load(int *from);

// A handler sends the thread here, with the interrupted address on its stack, as Go's preemption does.
FUNCTION(detour, "ret $128");
void detour(void);

static int *page;

static void redirect(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (signal == SIGSEGV) mprotect(page, 4096, PROT_READ);
    registers[REG_RSP] -= 128 + 8;
    *(greg_t *)registers[REG_RSP] = registers[REG_RIP];
    registers[REG_RIP] = (greg_t)detour;
}

// Returns from the function that faulted, so the next time at its entry is a new call.
static void give_up(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] = *(greg_t *)registers[REG_RSP];
    registers[REG_RSP] += 8;
}

static void do_nothing(int signal, siginfo_t *info, void *context) {}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
}

static void use_signal_stack(char *stack) { sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = 1 << 16}, 0); }

__attribute__((noipa)) int signalled(void) { return raise(SIGUSR1) + 1; }

static void *call_signalled(void *stack) {
    use_signal_stack(stack);
    for (int i = 0; i < 4; i++) signalled();
    return 0;
}

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define STAGES(X, n) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6)
#define DEFINE(n) static int stage##n(int x) { return x * 3 % 1000 + n; }
#define NAME(n) stage##n,
STAGES(DEFINE, 1)
static int (*volatile stages[])(int) = {STAGES(NAME, 1)};

// Its first call takes microseconds, in 48 functions that have not run before.
__attribute__((noipa)) int quick(int x) {
    for (int i = 0; i < 48; i++) x = stages[i](x);
    return x;
}

__attribute__((noipa)) void slow(void) { nanosleep(&(struct timespec){0, 20000000}, 0); }

int main(int argc, char **argv) {
    char high_stack[1 << 16];
    page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CASE("loop") for (int i = 0; i < 4; i++) drain(&(int){5}), spill(&(int){5}), recur(&(int){5});
    CASE("fault") {
        use_signal_stack(high_stack);
        handle(SIGSEGV, redirect);
        for (int i = 0; i < 4; i++) mprotect(page, 4096, PROT_NONE), load(page);
    }
    CASE("give-up") {
        handle(SIGSEGV, give_up);
        for (int i = 0; i < 4; i++) load(page);
    }
    CASE("timer") {
        use_signal_stack(malloc(1 << 16));
        handle(SIGALRM, redirect);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, 0);
        for (int i = 0; i < 1000; i++) drain(&(int){2000});
    }
    CASE("high-signal-stack") {
        pthread_t thread;
        handle(SIGUSR1, do_nothing);
        pthread_create(&thread, 0, call_signalled, high_stack);
        pthread_join(thread, 0);
    }
    CASE("first-call") quick(0), slow();
    return 0;
}
