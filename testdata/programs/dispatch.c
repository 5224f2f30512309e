// A loop with branches of every kind and known counts: argv[1] rounds of 12 steps, 1000 by default.
#include <stdio.h>
#include <stdlib.h>

static inline __attribute__((always_inline)) long mix(long value) {
    if (value % 4 == 0) {
        __asm__ volatile("");
        value += 7;
    }
    return value;
}

__attribute__((noinline)) long twice(long value) { return 2 * mix(value); }
__attribute__((noinline)) long negate(long value) { return -value; }

long (*volatile steps[])(long) = {twice, twice, negate};

__attribute__((noinline)) long work(long rounds) {
    long total = 0;
    for (long i = 0; i < 12 * rounds; i++)
        total += steps[i % 3](i);
    return total;
}

int main(int argc, char **argv) {
    printf("%ld\n", work(argc > 1 ? atol(argv[1]) : 1000));
    return 0;
}
