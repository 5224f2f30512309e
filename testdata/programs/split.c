// checked is called 10 times. It gets past its first test 7 times, and its loop then goes round 20 times each.
// Once it takes its rare path. GCC cuts it into a head, which it inlines in main, a tail and a cold part.
#include <stdio.h>

volatile int sink, ten = 10;

__attribute__((cold, noinline)) void complain(int x) { sink = x; }

int checked(int x) {
    if (__builtin_expect(x < 3, 1)) return 0;
    for (int i = 0; i < 2 * ten; i++) {
        sink += x;
        if (sink == -1) printf("%d %d %d\n", sink, sink, sink);
        if (sink == -2) printf("%d %d %d\n", sink, x, sink);
        if (sink == -3) printf("%d %d %d\n", x, sink, sink);
    }
    if (x == 9) {
        complain(x);
        for (int i = 0; i < ten; i++) sink ^= i;
    }
    return sink;
}

int (*volatile whole)(int) = checked;

int main(void) {
    for (int x = 0; x < ten; x++) sink = x % 2 ? checked(x) : whole(x);
}
