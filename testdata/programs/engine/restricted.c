// Restricts or inspects itself in the way that its argument names, and prints what it finds.
// Each case calls work() ten times once the restriction is in place.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CASE(name) if (!strcmp(argv[1], name))
#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(99)))

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define GIVE(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)
#define ON_CALL(name, verdict) LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), GIVE(verdict)
#define REFUSE_BITS(name, bits)                                                                \
    LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 4), LOAD(args[2]),            \
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1), \
        GIVE(SECCOMP_RET_ERRNO | EPERM)
#define FILTER(...)                                                                     \
    do {                                                                                \
        struct sock_filter rules[] = {__VA_ARGS__};                                     \
        struct sock_fprog program = {sizeof rules / sizeof *rules, rules};              \
        CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));                                 \
        CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program));             \
    } while (0)
#define ALLOW SECCOMP_RET_ALLOW
#define KILL SECCOMP_RET_KILL_PROCESS
// The rules of systemd's MemoryDenyWriteExecute.
#define DENY_WRITE_EXECUTE                                                              \
    REFUSE_BITS(mmap, PROT_WRITE | PROT_EXEC), REFUSE_BITS(mprotect, PROT_EXEC),        \
        REFUSE_BITS(shmat, SHM_EXEC), GIVE(ALLOW)

static long total;
__attribute__((noipa)) long work(long n) { return __atomic_add_fetch(&total, n, __ATOMIC_RELAXED); }

static void *work_times(void *times) {
    for (long i = 0; i < (long)times; i++) work(i);
    return 0;
}

static void say(long number) {
    char text[32];
    CHECK(write(1, text, sprintf(text, "%ld\n", number)) > 0);
}

// Ten calls, in a thread, in a child and after loading a library.
static void family(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, 0, work_times, (void *)3) && !pthread_join(thread, 0));
    int status;
    if (!fork()) {
        work_times((void *)3);
        _exit(10 + prctl(PR_GET_DUMPABLE));
    }
    CHECK(wait(&status) > 0);
    double (*cosine)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "cos");
    work_times((void *)4);
    say(status), say(cosine(0)), say(total), say(dup(0));
}

static void run_family(char **argv) { CHECK(!execl(argv[0], argv[0], "family", NULL)); }

extern char after_own_call[];
__attribute__((noipa)) static long own_call(long number) {
    __asm__ volatile("syscall; after_own_call:" : "+a"(number) : : "rcx", "r11", "memory");
    return number;
}

static void emulate(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    int is_own = info->si_call_addr == after_own_call && registers[REG_RIP] == (greg_t)after_own_call;
    registers[REG_RAX] = is_own * 1000000 + info->si_code * 10000 + info->si_syscall;
}

static volatile char selector = SYSCALL_DISPATCH_FILTER_ALLOW;

static int dispatch_all_but_libc(struct dl_phdr_info *module, size_t size, void *unused) {
    for (int i = 0; strstr(module->dlpi_name, "libc.so") && i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *code = &module->dlpi_phdr[i];
        if (code->p_type == PT_LOAD && code->p_flags & PF_X)
            CHECK(!prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, module->dlpi_addr + code->p_vaddr,
                         code->p_memsz, &selector));
    }
    return 0;
}

static void start_dispatch(void) {
    dl_iterate_phdr(dispatch_all_but_libc, 0);
    say(own_call(9000));
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
}

// Whether the mapping that holds `address` is locked.
static int is_locked(void *address) {
    char line[512];
    unsigned long start, end, is_inside = 0;
    FILE *maps = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2) is_inside = (unsigned long)address - start < end - start;
        if (is_inside && !strncmp(line, "VmFlags", 7)) return !!strstr(line, " lo");
    }
    return -1;
}

static void unmap_vdso(void) {
    char line[512];
    unsigned long start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "[vdso]") && sscanf(line, "%lx-%lx", &start, &end) == 2)
            CHECK(!munmap((void *)start, end - start));
}

static unsigned char give_one[] = {0xb8, 1, 0, 0, 0, 0xc3};  // mov $1, %eax; ret
__asm__(".text; own_code: mov $1, %eax; ret");
int own_code(void);

// Runs code from a private mapping of `file`, which it then changes by writing to the file.
static void rewrite_file(int file, off_t offset) {
    CHECK(pwrite(file, give_one, sizeof give_one, offset) > 0);
    int (*run)(void) = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, offset);
    say(run());
    CHECK(pwrite(file, "\2", 1, offset + 1) == 1);
    say(run());
    volatile char *alias = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    alias[1] = 3;
    say(run());
}

// The same for a file that looks like a library, and is not open for writing when its code first runs.
static void rewrite_library(void) {
    char path[] = "/tmp/lbr-library-XXXXXX";
    int file = mkstemp(path);
    CHECK(write(file, ELFMAG, 4) == 4 && pwrite(file, give_one, sizeof give_one, 4096) > 0 && !close(file));
    int (*run)(void) = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(path, O_RDONLY), 4096);
    say(run());
    CHECK(pwrite(open(path, O_WRONLY), "\4", 1, 4097) == 1);
    say(run());
    unlink(path);
}

// Has the kernel start a worker thread, by a read that must be made by one.
static void start_io_worker(void) {
    static int ends[2];
    static char byte;
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout);
    CHECK(ring >= 0 && !pipe(ends));
    char *queue = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){
        .opcode = IORING_OP_READ, .flags = IOSQE_ASYNC, .fd = ends[0], .addr = (long)&byte, .len = 1};
    *(unsigned *)(queue + layout.sq_off.tail) = 1;
    CHECK(syscall(SYS_io_uring_enter, ring, 1, 0, 0, 0, 0) == 1);
}

static long chosen(long n) { return work(n); }
static void *choose(void) {
    __asm__ volatile("pxor %%xmm7, %%xmm7" ::: "xmm7");
    if (__builtin_cpu_supports("avx")) __asm__ volatile("vzeroall");
    return chosen;
}
long indirect(long) __attribute__((ifunc("choose")));

// Waits for a byte with a pattern in a vector register, and returns whether it is still there.
static int wait_holding_vector(void) {
    char pattern[32] = "a pattern in every lane of ymm7", kept[32], byte;
    long number = SYS_read;
    memcpy(kept, pattern, 32);
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vmovdqu %2, %%ymm7; syscall; vmovdqu %%ymm7, %1"
                         : "+a"(number), "=m"(kept) : "m"(pattern), "D"(0), "S"(&byte), "d"(1)
                         : "rcx", "r11", "xmm7", "memory");
    else
        __asm__ volatile("movdqu %2, %%xmm7; syscall; movdqu %%xmm7, %1"
                         : "+a"(number), "+m"(kept) : "m"(pattern), "D"(0), "S"(&byte), "d"(1)
                         : "rcx", "r11", "xmm7", "memory");
    return number == 1 && !memcmp(pattern, kept, 32);
}

// For a tracer that attaches: one byte starts the calls, and another ends the program.
static void serve(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    say(0);
    // The wait is a call from outside libc, and would not wait if it were dispatched.
    char before = selector;
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    say(wait_holding_vector());
    selector = before;
    for (int i = 0; i < 10; i++) indirect(i), say(own_call(9000));
    getchar();
    say(own_call(9000));
}

int main(int argc, char **argv) {
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, 0);
    CASE("family") family();
    CASE("deny-write-execute") {
        FILTER(DENY_WRITE_EXECUTE);
        run_family(argv);
    }
    CASE("refuse-exec-gain") {
        enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };
        say(prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0));
        run_family(argv);
    }
    CASE("no-system-v") {
        FILTER(ON_CALL(shmat, KILL), ON_CALL(shmdt, KILL), GIVE(ALLOW));
        run_family(argv);
    }
    CASE("ipc-namespace") {
        CHECK(!unshare(CLONE_NEWUSER | CLONE_NEWIPC));
        run_family(argv);
    }
    CASE("tight-filter") {
        FILTER(ON_CALL(write, ALLOW), ON_CALL(exit_group, ALLOW), ON_CALL(rt_sigprocmask, ALLOW), GIVE(KILL));
        work_times((void *)10);
        say(total);
    }
    CASE("trapping-filter") {
        FILTER(ON_CALL(getppid, SECCOMP_RET_TRAP), GIVE(ALLOW));
        say(own_call(SYS_getppid));
        family();
    }
    CASE("no-restart") {
        FILTER(ON_CALL(restart_syscall, KILL), GIVE(ALLOW));
        if (!fork()) usleep(20000), _exit(0);
        say(usleep(300000));
        work_times((void *)10);
    }
    CASE("no-shared-memory") {
        FILTER(ON_CALL(shmat, KILL), ON_CALL(memfd_create, KILL), GIVE(ALLOW));
        run_family(argv);
    }
    CASE("no-signal-mask") {
        FILTER(ON_CALL(rt_sigprocmask, KILL), GIVE(ALLOW));
        say(work(1));
    }
    CASE("filter-by-address") {
        FILTER(LOAD(instruction_pointer), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned long)after_own_call, 0, 1),
               GIVE(SECCOMP_RET_ERRNO | 77), GIVE(ALLOW));
        say(own_call(SYS_getppid));
    }
    CASE("strict") {
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
        say(work(1));
        syscall(SYS_exit, 0);
    }
    CASE("not-dumpable") {
        CHECK(!prctl(PR_SET_DUMPABLE, 0));
        family();
        say(prctl(PR_GET_DUMPABLE));
    }
    CASE("dispatch") {
        start_dispatch();
        for (int i = 0; i < 10; i++) work(i), say(own_call(9000 + i));
        selector = SYSCALL_DISPATCH_FILTER_ALLOW;
        say(own_call(9000));
    }
    CASE("lock") {
        say(mlockall(MCL_CURRENT | MCL_FUTURE));
        work_times((void *)10);
        say(is_locked(&total)), say(is_locked(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)));
    }
    CASE("lock-too-much") {
        CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, 65536}));
        say(mlockall(MCL_CURRENT)), say(is_locked(&total));
        work_times((void *)10);
    }
    CASE("no-vdso") {
        unmap_vdso();
        int status;
        if (!fork()) work_times((void *)3), _exit(7);
        wait(&status), say(status);
        work_times((void *)7);
    }
    CASE("rewrite") {
        rewrite_file(memfd_create("code", 0), 0);
        rewrite_file(fileno(tmpfile()), 0);
        rewrite_library();
        work_times((void *)5);
        say(own_code());
        CHECK(pwrite(open("/proc/self/mem", O_RDWR), "\5", 1, (off_t)own_code + 1) == 1);
        say(own_code());
        work_times((void *)5);
    }
    CASE("serve") serve();
    CASE("serve-with-worker") start_io_worker(), serve();
    CASE("serve-with-dispatch") start_dispatch(), serve();
    CASE("serve-with-filter") {
        FILTER(DENY_WRITE_EXECUTE);
        serve();
    }
    return 0;
}
