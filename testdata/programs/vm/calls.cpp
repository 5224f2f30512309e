// Calls whose arguments, results and fates are known. The first argument picks a scene.
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <initializer_list>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPAQUE extern "C" __attribute__((noipa))

static volatile int sum;
static jmp_buf escape;

OPAQUE int halve(int n) { return n / 2; }

// Returns -22 for multiples of 3, and leaves by a tail call, by longjmp or by an exception for some others.
OPAQUE int judge(int n) {
    if (n % 3 == 0) return -22;
    if (n == 4) longjmp(escape, 1);
    if (n == 5) throw n;
    return halve(n);
}

OPAQUE int depth(int n) {
    if (n == 0) return 0;
    int below = depth(n - 1);
    sum = below;
    return below + 10;
}

OPAQUE void nap(int milliseconds) {
    if (milliseconds) usleep(milliseconds * 1000);
    sum = 0;
}

OPAQUE void leaf(int n) { sum = n; }
OPAQUE void middle(int n) { leaf(n); sum = 0; }
OPAQUE void outer(int n) { middle(n); sum = 0; }

static inline __attribute__((always_inline)) void copied(int n) { sum = sum * 3 + n; }

OPAQUE int chosen(int n) { return n + 1; }
extern "C" void *choose() { return (void *)chosen; }
extern "C" int indirect(int) __attribute__((ifunc("choose")));

OPAQUE void open_files() {
    close(open("/dev/null", O_RDONLY));
    open("/no/such/file", O_RDONLY | O_NOCTTY);
    close(open("/dev/zero", O_RDONLY));
    sum = 0;
}

OPAQUE void wild(void (*function)()) { function(); sum = 0; }
OPAQUE void smash() { ((void *volatile *)__builtin_frame_address(0))[1] = (void *)0x4242; }
OPAQUE void overflow() { volatile char pad[512]; pad[0] = 0; overflow(); sum = pad[0]; }
OPAQUE void store(volatile int *where) { *where = 1; }

static void step_aside(int signal) { std::signal(signal, SIG_DFL); }

// Traces one child at its request, and another at its own.
static bool debug_children() {
    int status;
    if (!fork()) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
    if (wait(&status) < 0 || status != 0) return false;
    leaf(1);
    pid_t child = fork();
    while (!child) pause();
    bool attached = ptrace(PTRACE_SEIZE, child, 0, 0) == 0;
    kill(child, SIGKILL);
    return attached;
}

#define STAGE(n) OPAQUE void stage##n() { sum = n; }
STAGE(1) STAGE(2) STAGE(3) STAGE(4) STAGE(5) STAGE(6)
static void stages() { stage1(), stage2(), stage3(), stage4(), stage5(), stage6(); }

// As programs do to get huge pages.
extern "C" char _init[], etext[];
static void move_code() {
    char *start = (char *)((unsigned long)_init & -4096);
    size_t size = (etext - start + 4095) & -4096;
    void *copy = memcpy(mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), start, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) abort();
}

int main(int, char **argv) {
    auto is = [&](const char *scene) { return !strcmp(argv[1], scene); };
    if (is("judge"))
        for (volatile int n = 1; n <= 9; n = n + 1) try {
            if (!setjmp(escape)) sum = judge(n);
        } catch (int) {}
    if (is("callers")) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, nullptr);
        sum = halve(2) + halve(4) + halve(6) + halve(8) + halve(10) + halve(12);
    }
    if (is("depth")) sum = depth(3);
    if (is("twice")) for (volatile int round = 0; round < 2; round = round + 1) sum = depth(2);
    if (is("nap")) for (int milliseconds : {0, 0, 900, 0}) nap(milliseconds);
    if (is("stack")) outer(7);
    if (is("copies")) leaf(0), copied(1), leaf(0), copied(2);
    if (is("ifunc")) sum = indirect(41);
    if (is("tight") && argv[2]) while (access(argv[2], F_OK)) usleep(50000);
    if (is("tight")) for (int n = 0; n < 3000; n++) leaf(n);
    if (is("fork")) fork() ? (void)(wait(0), leaf(2)) : leaf(1);
    if (is("library"))
        for (int n = 1; n <= 2; n++) {
            void *library = dlopen(argv[2], RTLD_NOW);
            ((int (*)(int))dlsym(library, "plugin"))(n);
            dlclose(library);
        }
    if (is("getpgid")) for (int n = 0; n < 20; n++) syscall(SYS_getpgid, 0);
    if (is("open")) open_files();
    if (is("wild")) wild((void (*)())0x1234);
    if (is("null")) wild(nullptr);
    if (is("smash")) smash();
    if (is("overflow")) overflow();
    if (is("handled")) std::signal(SIGSEGV, step_aside), store((int *)0x88);
    if (is("debugger") && !debug_children()) return 1;
    if (is("move")) stages(), move_code(), stages();
    if (is("abort")) abort();
    if (is("until")) while (access(argv[2], F_OK)) leaf(0), dlclose(dlopen(argv[3], RTLD_NOW)), usleep(50000);
    return 7;
}
