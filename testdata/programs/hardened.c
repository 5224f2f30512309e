// Built with retpolines or return thunks, this must read as it does without.
//
// dispatch calls add_one 5 times and negate 3 times. With an argument, other calls add_one twice and negate 4 times,
// forward passes 6 calls on to negate, and interpret goes round its loop 9 times in each of its 2 calls.
#include <stdlib.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

typedef int Operation(int);

APART int add_one(int x) { return x + 1; }
APART int negate(int x) { return -x; }

APART int dispatch(Operation *operation, int x) { return operation(x) + 1; }
APART int other(Operation *operation, int x) { return operation(x) + 2; }
APART int forward(Operation *operation, int x) { return operation(x); }

volatile int sink;
Operation *volatile operations[] = {add_one, negate};

APART void interpret(int rounds) {
    void *volatile next[] = {&&again, &&done};
again:
    sink = rounds--;
    goto *next[rounds == 0];
done:
    sink = 0;
}

int main(int count, char **arguments) {
    for (int i = 0; i < 8; i++) sink = dispatch(operations[i >= 5], i);
    if (count == 1) _Exit(0);

    for (int i = 0; i < 6; i++) sink = other(operations[i >= 2], i) + forward(operations[1], i);
    interpret(9);
    interpret(9);
    return strtol(arguments[1], NULL, 10);
}
