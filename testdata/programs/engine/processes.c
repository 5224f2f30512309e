// Makes threads, processes or code in one of many ways, named by its argument, and prints what it saw.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t barrier;
static long total;
static volatile int answer;

__attribute__((noipa)) long work(long n) { return __atomic_add_fetch(&total, n, __ATOMIC_RELAXED); }

static void *meet(void *n) {
    pthread_barrier_wait(&barrier);
    return (void *)work((long)n);
}

static void *replace_process(void *unused) { return (void *)(long)execlp("echo", "echo", "replaced", NULL); }

static void *outlive_main(void *unused) {
    usleep(50000);
    printf("%ld\n", work(3));
    return NULL;
}

static int status_of(int child) {
    int status;
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

// `mov $value, %eax; ret`
static void write_function(unsigned char *code, int value) {
    memcpy(code, (unsigned char[]){0xb8, value, 0, 0, 0, 0xc3}, 6);
}

static int call(void *code) { return ((int (*)(void))code)(); }

int patched(void);
__asm__(".text; .balign 4096; patched: mov $1, %eax; ret; .balign 4096");

static void *spin_until_patched(void *unused) {
    while ((answer = patched()) == 1) {
    }
    return NULL;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    pthread_t threads[1000];
    int child;
#define CASE(name) if (strcmp(argv[1], name) == 0)
    CASE("threads") {
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 1 << 16);
        pthread_barrier_init(&barrier, NULL, 1000);
        for (long i = 0; i < 1000; i++)
            pthread_create(&threads[i], &small, meet, (void *)i);
        for (int i = 0; i < 1000; i++)
            pthread_join(threads[i], NULL);
        printf("%ld\n", total);
    }
    CASE("forks") {
        for (int i = 0; i < 20; i++)
            if (!fork())
                _exit(work(i));
        for (int i = 0; i < 20; i++)
            total += status_of(-1);
        if (!(child = vfork()))
            _exit(answer = 9);
        printf("%ld %d %d\n", total, status_of(child), answer);
        posix_spawnp(&child, "echo", NULL, NULL, (char *[]){"echo", "spawned", NULL}, NULL);
        printf("%d\n", status_of(child));
        printf("%d\n", WEXITSTATUS(system("exit 3")));
    }
    CASE("thread-exec") {
        pthread_create(threads, NULL, replace_process, NULL);
        pause();
    }
    CASE("main-exits") {
        pthread_create(threads, NULL, outlive_main, NULL);
        pthread_exit(NULL);
    }
    CASE("plugins") {
        // Parent and child load different code at the same addresses.
        child = fork();
        status_of(child ? child : getpid());
        for (int i = 0; i < 4; i++) {
            void *library = dlopen(argv[2 + (i + !child) % 2], RTLD_NOW);
            printf("%d ", call(dlsym(library, "plugin")));
            dlclose(library);
        }
    }
    CASE("jit") {
        unsigned char *both = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        unsigned char *flipped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int file = memfd_create("code", 0);
        ftruncate(file, 4096);
        unsigned char *written = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        unsigned char *run = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
        for (int value = 1; value < 4; value++) {
            write_function(both, value);
            mprotect(flipped, 4096, PROT_READ | PROT_WRITE);
            write_function(flipped, 10 + value);
            mprotect(flipped, 4096, PROT_READ | PROT_EXEC);
            write_function(written, 20 + value);
            printf("%d %d %d\n", call(both), call(flipped), call(run));
        }
        // `incb 1(%rip)` changes the instruction that follows it.
        memcpy(both, (unsigned char[]){0xfe, 0x05, 1, 0, 0, 0}, 6);
        write_function(both + 6, 30);
        for (int i = 0; i < 3; i++)
            printf("%d\n", call(both));
    }
    CASE("hot-patch") {
        pthread_create(threads, NULL, spin_until_patched, NULL);
        while (!answer)
            usleep(1000);
        mprotect(patched, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
        ((volatile char *)patched)[1] = 2;
        pthread_join(threads[0], NULL);
        printf("%d %d\n", answer, patched());
    }
    CASE("orphan-guard") {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(1);
        outlive_main(NULL);
    }
    CASE("gs") {
        syscall(SYS_arch_prctl, ARCH_SET_GS, &total);
        __asm__ volatile("movq $5, %%gs:0" ::: "memory");
        printf("%ld\n", total);
    }
    CASE("debugger") {
        if (!(child = fork()))
            _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) + 4);
        printf("%d\n", status_of(child));
    }
    CASE("forbid-ptrace") {
        struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});
        execv(argv[2], argv + 2);
    }
    CASE("forever") {
        printf("%d\n", getpid());
        for (;; usleep(1000))
            work(1);
    }
    return 0;
}
