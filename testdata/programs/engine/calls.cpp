// Calls with known arguments and results, which end in every way that a call can.
#include <csetjmp>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define KEEP extern "C" __attribute__((noipa))

static volatile long sink;

KEEP long inner(long n) { return -n; }
KEEP long outer(long n) { return inner(n + 1); }

KEEP long triangle(long n) {
    if (n == 0)
        return 0;
    sink = triangle(n - 1);
    return sink + n;
}

static std::jmp_buf landing;
static bool throws;

KEEP int escape(int n) {
    if (n == 1 && throws)
        throw n;
    if (n == 1)
        std::longjmp(landing, 1);
    return 10 + n;
}

KEEP int guard(int n) {
    try {
        return setjmp(landing) ? -1 : escape(n);
    } catch (int) {
        return -1;
    }
}

KEEP int split(int) { return fork() != 0; }

// Three ways out, after any number of trips. It is left as written, with no loop peeled.
KEEP __attribute__((optimize("O0"))) int scan(int trips, int fails) {
    for (int i = 0;; i++) {
        sink = triangle(i % 3);
        if (i == trips && fails == 1)
            return -1;
        if (i % 2)
            sink = 1;
        if (i == trips * 2)
            break;
    }
    return fails == 2 ? -2 : 0;
}

KEEP int scan_all(int fails) { return scan(1, fails); }

KEEP long six(long a, long b, long c, long d, long e, long f) { return a + b + c + d + e + f; }

static void call_often(long from, long to) {
    for (long n = from; n < to; n++)
        sink = inner(n);
}

int main(int, char **argv) {
    std::string name = argv[1];
    throws = name == "throw";
    if (name == "recursion")
        sink = triangle(3);
    if (name == "tail")
        sink = outer(5);
    if (name == "longjmp" || throws)
        for (int n = 0; n < 3; n++)
            sink = guard(n);
    if (name == "fork")
        sink = split(7);
    if (name == "many")
        call_often(0, 200000);
    if (name == "six")
        for (long n = 0; n < 3; n++)
            sink = six(n, n + 10, n + 20, n + 30, n + 40, n + 50);
    if (name == "range")
        call_often(-20, 20);
    if (name == "routes")
        for (int n = 0; n < 300; n++)
            sink = scan(1 + n % 20, n % 3);
    if (name == "tail-routes")
        for (int n = 0; n < 3; n++)
            sink = scan_all(n);
    if (name == "threads") {
        std::vector<std::thread> threads;
        for (int i = 0; i < 4; i++)
            threads.emplace_back(call_often, 0, 1000);
        for (auto &thread : threads)
            thread.join();
    }
    if (name == "processes") {
        fork();
        fork();
        call_often(0, 1000);
    }
    while (wait(nullptr) > 0) {
    }
}
