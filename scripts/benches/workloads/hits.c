// Calls one small function N times. With a second argument, it first puts a counting uprobe on its own copy of it.
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

extern char __executable_start[];
static volatile long sink;

// It starts with a push, which the kernel emulates: the cheapest kind of uprobe.
__attribute__((noipa, optimize("O0"))) int check(long n) {
    if (n % 7 == 0)
        return -1;
    if (n % 5 == 0)
        return -2;
    return 0;
}

static int probe_self(void) {
    struct perf_event_attr attr = {.size = sizeof attr, .config1 = (long)"/proc/self/exe"};
    attr.config2 = (char *)check - __executable_start;
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    return type && fscanf(type, "%u", &attr.type) == 1 ? syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) : -1;
}

int main(int argc, char **argv) {
    long calls = atol(argv[1]), hits = 0;
    int probe = argc > 2 ? probe_self() : -1;
    for (long n = 0; n < calls; n++)
        sink = check(n);
    if (argc > 2 && (read(probe, &hits, sizeof hits) != sizeof hits || hits != calls)) {
        fprintf(stderr, "the uprobe saw %ld hits; it needs root\n", hits);
        return 1;
    }
    return 0;
}
