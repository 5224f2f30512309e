// A library whose `run` reaches code in each way that C has.
#include <stdlib.h>
#include <string.h>

static volatile int sink, three = 3;
static char from[256] __attribute__((aligned(4096))), to[256] __attribute__((aligned(4096)));

__attribute__((noinline)) void plain(int n) {
    for (int i = 0; i < n; i++) sink = i;
}
void nickname(int n) __attribute__((alias("plain")));

static inline __attribute__((always_inline)) void inlined(int n) {
    for (int i = 0; i < n; i++) sink = i + 1;
}

__attribute__((noinline)) static void host(int n) {
    for (int i = 0; i < n; i++) sink = i + 2;
    inlined(n);
    sink = 0;
}

// The compiler drops `unused`, and calls what is left `cloned.constprop.0`.
__attribute__((noinline)) static void cloned(int n, int unused) {
    for (int i = 0; i < n; i++) sink = i + unused;
}

__attribute__((noipa)) static void fast(int n) {
    for (int i = 0; i < n; i++) sink = i + 3;
}
__attribute__((noipa)) static void slow(int n) {
    for (int i = 0; i < n; i++) sink = i + 4;
}
static void (*choose(void))(int) { return three ? fast : slow; }
__attribute__((visibility("hidden"))) void chosen(int n) __attribute__((ifunc("choose")));

void run(void) {
    for (int i = 0; i < 2; i++) plain(three);
    for (int i = 0; i < 3; i++) host(three);
    for (int i = 0; i < 4; i++) cloned(three, 7);
    for (int i = 0; i < 5; i++) chosen(three);
    slow(three);
    for (int i = 0; i < 6; i++) {
        memcpy(to, from, three * 50);
        __asm__ volatile("" : : "r"(to), "r"(from) : "memory");
    }
    for (int i = 0; i < 7; i++) sink = l64a(three)[0];
}
