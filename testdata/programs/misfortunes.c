// Ends badly, or gets somewhere by an unusual way. Usage: misfortunes null|smash|overflow|signal|plugin LIBRARY
#include <dlfcn.h>
#include <signal.h>
#include <string.h>

#define KEEP __attribute__((noinline, used))

volatile int seen;
void (*volatile nowhere)(void);

KEEP void call_null(void) {
    nowhere(); // calls null
    seen++;
}

KEEP void smash(void) {
    void *volatile *frame = __builtin_frame_address(0);
    frame[0] = frame[1] = (void *)0x41414141;
}

KEEP int overflow(int depth) {
    if (depth >= 0)
        seen = overflow(depth + 1);
    return depth;
}

KEEP void handler(int signal) {
    seen = signal;
}

KEEP void interrupted(void) {
    raise(SIGUSR1);
    seen++;
}

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    signal(SIGUSR1, handler);
    if (!strcmp(how, "null"))
        call_null();
    if (!strcmp(how, "smash"))
        smash();
    if (!strcmp(how, "overflow"))
        overflow(0);
    if (!strcmp(how, "signal"))
        interrupted();
    if (!strcmp(how, "plugin"))
        ((void (*)(int))dlsym(dlopen(argv[2], RTLD_NOW), "target"))(9);
    return 0;
}
