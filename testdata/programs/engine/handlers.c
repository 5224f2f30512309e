// Signal handlers that look at, and change, what they interrupt. It is a library, whose functions a test captures.
#define _GNU_SOURCE
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define LOCAL extern __attribute__((visibility("hidden")))
#define REGISTER(name) ((ucontext_t *)context)->uc_mcontext.gregs[REG_##name]

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, 0);
}

// Faults. Each handler checks the context, skips the instruction, and counts itself in r11.

LOCAL char at_load[], at_ud2[], at_div[], after_int3[];
LOCAL long run_faults(void);
__asm__(".text; run_faults: .cfi_startproc; mov $100, %r11d; mov $7, %r10d; xor %ecx, %ecx\n"
        "at_load: mov (%rcx), %eax\n at_ud2: ud2\n at_div: div %ecx\n int3\n"
        "after_int3: mov %r11, %rax; ret; .cfi_endproc");

static void *faults_caller;

static void on_fault(int signal, siginfo_t *info, void *context) {
    char *at = signal == SIGSEGV ? at_load : signal == SIGILL ? at_ud2 : signal == SIGFPE ? at_div : after_int3;
    char *address = signal == SIGILL || signal == SIGFPE ? at : 0;
    void *frames[16];
    int depth = backtrace(frames, 16), unwinds = 0;
    for (int i = 0; i < depth; i++) unwinds |= frames[i] == faults_caller;
    REGISTER(R11) += REGISTER(RIP) == (greg_t)at && info->si_addr == address && REGISTER(R10) == 7 && unwinds;
    if (signal != SIGTRAP) REGISTER(RIP) += 2;
}

void handle_faults(void) {
    static char stack[1 << 16];
    void *frame;
    backtrace(&frame, 1);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    handle(SIGSEGV, on_fault, SA_ONSTACK), handle(SIGILL, on_fault, 0);
    handle(SIGFPE, on_fault, 0), handle(SIGTRAP, on_fault, 0);
}

// Returns how many of the four handlers saw all that they should.
long faults(void) {
    faults_caller = __builtin_return_address(0);
    return run_faults() - 100;
}

// A timer, and a loop with every kind of sequence. It keeps known values in the registers that the translator borrows.

static volatile long in_loop __attribute__((used)), loop_rsp __attribute__((used)), right, wrong;
static char environment[28] __attribute__((used));
LOCAL char loop_start[], in_syscall[], after_syscall[], callee[], loop_end[];
__asm__(".text; .globl spin; .type spin, @function; spin: mov %rdi, %r8; mov %rsp, loop_rsp(%rip)\n"
        "lea callee(%rip), %r9; mov $1, %ecx; mov $10, %r10d; mov $11, %r11d; movq $1, in_loop(%rip)\n"
        "loop_start: call callee; call *%r9; lea (%r11), %r11; jrcxz 1f; jmp 1f; ud2\n"
        "1: fld1; fstp %st(0); fnstenv environment(%rip); test $63, %r8b; jnz after_syscall\n"
        // An munmap of nothing, which the engine watches.
        "in_syscall: mov $11, %eax; xor %edi, %edi; xor %esi, %esi; syscall; mov $1, %ecx; mov $11, %r11d\n"
        "after_syscall: dec %r8; jnz loop_start; movq $0, in_loop(%rip); ret; .size spin, . - spin\n"
        ".type callee, @function; callee: ret; .size callee, 1; loop_end:");

static void on_tick(int signal, siginfo_t *info, void *context) {
    char *at = (char *)REGISTER(RIP);
    if (!in_loop) return;
    int is_right = at >= loop_start && at < loop_end && REGISTER(R10) == 10;
    is_right &= REGISTER(RSP) == loop_rsp - (at == callee ? 8 : 0);
    if (at < in_syscall || at >= after_syscall) is_right &= REGISTER(RCX) == 1 && REGISTER(R11) == 11;
    if (is_right) right++;
    else wrong++;
}

void start_timer(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF, ._sigev_un._tid = gettid()};
    handle(SIGPROF, on_tick, SA_RESTART);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 100000}}, 0);
}

long right_ticks(void) { return right; }
long wrong_ticks(void) { return wrong; }

// Waits in system calls that the timer interrupts and restarts, one of which makes a process. Returns 7.
long wait_for_child(void) {
    int status;
    pid_t child = vfork();
    if (!child) {
        usleep(2000);
        _exit(7);
    }
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

// Handlers that do not return, and that chain.

static sigjmp_buf escape;
static void on_escape(int signal) { siglongjmp(escape, 1); }

long leave_handler_by_longjmp(void) {
    signal(SIGUSR1, on_escape);
    if (sigsetjmp(escape, 1)) return 1;
    raise(SIGUSR1);
    return 0;
}

static volatile long calls;
static void (*earlier)(int);
static void inner(int signal) { calls += signal == SIGUSR2; }
static void outer(int signal) { earlier(signal), calls += 10; }

void install_inner(void) { signal(SIGUSR2, inner); }
void install_outer(void) { earlier = signal(SIGUSR2, outer); }
void remove_outer(void) { signal(SIGUSR2, earlier); }

long finds_inner(void) {
    struct sigaction action;
    sigaction(SIGUSR2, 0, &action);
    return action.sa_handler == inner && sigaction(SIGKILL, &action, 0) == -1;
}

long raise_chained(void) {
    calls = 0;
    raise(SIGUSR2);
    return calls;
}
