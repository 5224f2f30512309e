// A single thread that goes through much of the C library, and does the same on every run.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sigjmp_buf escape;
static volatile int signals;

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void on_signal(int number) {
    signals++;
    if (number == SIGSEGV)
        siglongjmp(escape, 1);
}

int main(void) {
    int values[64];
    for (int i = 0; i < 64; i++)
        values[i] = i * 37 % 64;
    qsort(values, 64, sizeof *values, compare);

    char *text = malloc(100);
    snprintf(text, 100, "%d %s %.3f", values[40], "forty", 1.0 / 3);

    signal(SIGUSR1, on_signal);
    signal(SIGSEGV, on_signal);
    raise(SIGUSR1);
    void (*volatile nowhere)(void) = NULL;
    if (!sigsetjmp(escape, 1))
        nowhere();
    return atoi(text) + signals;
}
