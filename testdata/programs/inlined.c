// Inlined calls and repeated lines. Tests find a line by the comment at its end.
#include <stdio.h>
#include <string.h>
#include <time.h>

#define INLINE static inline __attribute__((always_inline))
#define KEEP __attribute__((noinline, used))

volatile int seen;

KEEP void target(int value) {
    seen = value;
}

INLINE void inner(int value) {
    target(value); // calls target
    seen++;
}

INLINE void middle(int value) {
    inner(value + 1); // calls inner
    seen++;
}

INLINE void outer(int value) {
    middle(value * 2); // calls middle
    seen++;
}

INLINE void thrice(int value) {
    seen += value; // in thrice
}

void (*volatile indirect)(int) = thrice;

KEEP __attribute__((cold)) void complain(int value) {
    fprintf(stderr, "%d\n", value);
}

KEEP int checked(int value) {
    if (value > 100) {
        complain(value);
        complain(seen);
    }
    return value + seen;
}

// GCC cuts this in two: a head that it inlines, and a `.part` for the rest.
static void split(int value) {
    if (__builtin_expect(value < 2, 1))
        return;
#define WORK seen += value, seen ^= 5, seen *= 3, seen -= 7, target(seen)
    WORK, WORK, WORK, WORK, WORK, WORK, WORK, WORK, WORK, WORK, WORK, WORK;
}

KEEP void split_thrice(int value) {
    split(value);
    split(value + 5); // second split
    split(value + 6); // last split
}

// A name that every output format has to escape.
#ifdef ODD_NAME
KEEP void odd(void) __asm__("\"a=b/c <d>&e\"");
#endif
KEEP void odd(void) {
    seen = 0;
}

int main(int argc, char **argv) {
    outer(argc); // calls outer
    thrice(1); // first copy
    indirect(2);
    thrice(3); // second copy
    for (int i = 0; i < 3 + argc; i++)
        seen ^= i; // in the loop
    // no code here
    odd();
    if (argc == 3)
        split_thrice(argc - 2);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return checked(strlen(argv[0]) > 0) < 0;
}
