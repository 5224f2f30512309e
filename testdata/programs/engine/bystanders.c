// Does something at which the tracer must step in, and which the rest of the program must not notice.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE(name) if (!strcmp(argv[1], name))

static int ends[2];
static char megabyte[1 << 20];

static void start(void *(*routine)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, routine, NULL);
}

static void *be_idle(void *unused) {
    for (;;) pause();
}

// Each of these calls stops the thread for the tracer.
static void *keep_stopping(void *unused) {
    for (;;) prctl(PR_GET_DUMPABLE);
}

static void *unload_then_read(void *unused) {
    static char part[1 << 16];
    usleep(100000);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    while (read(ends[0], part, sizeof part) > 0) {}
    return NULL;
}

__asm__(".text; .globl exit_with_7; .type exit_with_7, @function\n"
        "exit_with_7: mov $231, %eax; mov $7, %edi; syscall; .size exit_with_7, . - exit_with_7");

int main(int argc, char **argv) {
    // What would hang dies instead.
    alarm(100);
    CASE("stop-in-exec") {
        int status, child = fork();
        if (!child) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            start(be_idle);
            for (;;) execl("/no/such/program", "x", NULL);
        }
        for (int round = 0; round < 100; round++) {
            usleep(500 + 20 * round);
            kill(child, SIGSTOP);
            waitpid(child, &status, WUNTRACED);
            kill(child, SIGCONT);
        }
        kill(child, SIGKILL);
        printf("%x\n", status);
    }
    CASE("ignore-sigtrap") {
        for (int i = 0; i < 4; i++) start(keep_stopping);
        for (int i = 0; i < 2000; i++) signal(SIGTRAP, SIG_IGN);
        puts("done");
    }
    CASE("unload") {
        pipe(ends);
        start(unload_then_read);
        printf("%zd\n", write(ends[1], megabyte, sizeof megabyte));
    }
    CASE("empty-stack") {
        char *stack = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(stack + 4096, 4096, PROT_NONE);
        __asm__ volatile("mov %0, %%rsp; jmp exit_with_7" : : "r"(stack + 4096));
    }
    return 0;
}
