// Takes a different winding path before each call of `target`, whose argument says which call it is.
//   history              40 calls
//   history threads      40 in each of two threads, one on each CPU
//   history wait FILE    target(-1) until FILE exists, then as `threads`
//   history many         8 calls of each of step0 to step7, with no branch-heavy code between them
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))

static _Thread_local volatile unsigned sum;

OPAQUE void target(int call) { sum += call; }
OPAQUE static void left(unsigned n) { sum += n; }
OPAQUE static void right(unsigned n) { sum ^= n; }

OPAQUE static void wind(unsigned seed, int turns) {
    static void (*const sides[])(unsigned) = {left, right};
    for (int turn = 0; turn < turns; turn++) {
        seed = seed * 1103515245 + 12345;
        if (seed >> 20 & 1) sides[seed >> 24 & 1](seed);
        if (seed >> 21 & 1) left(turn);
    }
}

static void *calls(void *number) {
    long thread = (long)number;
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(thread % 2, &cpu);
    sched_setaffinity(0, sizeof cpu, &cpu);
    for (int call = thread * 100; call < thread * 100 + 40; call++) {
        wind(call, 40);
        target(call);
    }
    return 0;
}

#define STEPS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DEFINE(n) OPAQUE void step##n(int call) { sum += call + n; }
#define CALL(n) wind(round * 8 + n, 3); step##n(round * 8 + n);
STEPS(DEFINE)

int main(int argc, char **argv) {
    if (argc == 1) return calls(0) != 0;
    if (!strcmp(argv[1], "many")) {
        wind(1, 40);
        for (int round = 0; round < 8; round++) { STEPS(CALL) }
        return 0;
    }
    while (argc > 2 && access(argv[2], F_OK)) {
        target(-1);
        usleep(100000);
    }
    pthread_t threads[2];
    for (long thread = 0; thread < 2; thread++) pthread_create(&threads[thread], 0, calls, (void *)(thread + 1));
    for (int thread = 0; thread < 2; thread++) pthread_join(threads[thread], 0);
}
