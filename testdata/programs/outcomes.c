// A function with five ways to fail, and calls whose arguments, results and times are known.
// Usage: outcomes [CALLS]
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))

volatile int seen;

KEEP void note(int value) {
    if (value & 16)
        seen = value;
}

// Of every ten numbers, five fail, each at its own test. Trip counts and the callee's path vary within a kind.
KEEP int validate(int number, int trips) {
    int kind = number % 10;
    for (int i = 0; i < trips; i++)
        note(number);
    if (kind == 1) // test 1
        return seen = 1, -1;
    note(number);
    if (kind == 3) // test 2
        return seen = 2, -2;
    note(number);
    if (kind == 5) // test 3
        return seen = 3, -3;
    note(number);
    if (kind == 7) // test 4
        return seen = 4, -22;
    note(number);
    if (kind == 9) // test 5
        return seen = 5, -22;
    return 0;
}

struct pair {
    long a, b;
};

KEEP unsigned char mixed(double x, short small, struct pair both, const char *text, unsigned flags) {
    return seen = x + small + both.a + both.b + (text != 0) + flags;
}

KEEP void nap(int milliseconds) {
    usleep(1000 * milliseconds);
}

KEEP int descend(int depth) {
    if (depth == 0)
        nap(0); // the bottom
    else
        seen = descend(depth - 1);
    return depth;
}

KEEP void tick(void) {
    seen = 0;
}

KEEP void *worker(void *times) {
    for (long i = 0; i < (long)times; i++)
        tick(); // worker ticks
    return 0;
}

int main(int argc, char **argv) {
    int calls = argc > 1 ? atoi(argv[1]) : 10;
    for (int i = 0; i < calls; i++)
        validate(i, 1 + i % 7);
    mixed(1.5, -3, (struct pair){4, 5}, 0, 200);
    nap(1);
#ifdef SLOW
    nap(300);
#endif
    descend(3); // descends
    pthread_t thread;
    pthread_create(&thread, 0, worker, (void *)5);
    pthread_join(thread, 0);
    tick(); // main ticks
    return 7;
}
