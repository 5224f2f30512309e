// Loops that exceptions, longjmp and signals pass through. Each is entered twice, for 5 and for 9 trips.
#include <csetjmp>
#include <csignal>

#define KEEP extern "C" __attribute__((noinline))

static volatile int total;
static jmp_buf landing;

KEEP void throw_if_odd(int n) {
    if (n % 2)
        throw n;
}

KEEP void catching(volatile int trips) {
    do {
        try {
            throw_if_odd(trips);
        } catch (int n) {
            total = n;
        }
        trips = trips - 1;
    } while (trips);
}

KEEP void jump_if_odd(int n) {
    if (n % 2)
        longjmp(landing, 1);
}

KEEP void jumping(volatile int trips) {
    do {
        if (!setjmp(landing))
            jump_if_odd(trips);
        trips = trips - 1;
    } while (trips);
}

KEEP void on_signal(int) {
    volatile int trips = 3;
    do
        trips = trips - 1;
    while (trips);
}

KEEP void signalled(volatile int trips) {
    do {
        raise(SIGUSR1);
        trips = trips - 1;
    } while (trips);
}

int main() {
    signal(SIGUSR1, on_signal);
    void (*volatile loops[])(int) = {catching, jumping, signalled};
    for (auto loop : loops) {
        loop(5);
        loop(9);
    }
}
