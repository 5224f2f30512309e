// Calls `work` and prints a line, again and again, until standard input has a byte or ends. It exits with 7.
//
//     beats [MOST]
//
// The first line is its id. Each SIGTERM prints "term".
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((noipa)) void work(long beat) { __asm__ volatile("" : : "r"(beat)); }

static void on_term(int signal) {
    (void)signal;
    if (write(STDOUT_FILENO, "term\n", 5) != 5) _exit(1);
}

int main(int count, char **words) {
    long most = count > 1 ? atol(words[1]) : -1;
    // Under Yama, only ancestors may attach otherwise.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGTERM, on_term);
    dprintf(STDOUT_FILENO, "%d\n", getpid());

    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    for (long beat = 0; beat != most; beat++) {
        work(beat);
        dprintf(STDOUT_FILENO, "beat\n");
        if (most < 0 && poll(&input, 1, 1) == 1) break;
    }
    return 7;
}
