// Runs a command in a session of its own, and adopts every process that the command orphans, so that a test
// can find them all and learn how each ended. It exits when none is left.
//
//     keeper LOG COMMAND...
//
// LOG gets the command's id, and then a line "ID WAIT-STATUS" for each process that ends.
// The command gets the value of any SIGRTMIN that is queued to the keeper as a signal, unless it has ended.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count < 3) return 2;
    int log = open(words[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (log < 0 || setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0) return 1;

    sigset_t awaited, original;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &awaited, &original);

    pid_t command = fork();
    if (command < 0) return 1;
    if (command == 0) {
        sigprocmask(SIG_SETMASK, &original, NULL);
        execvp(words[2], words + 2);
        perror(words[2]);
        _exit(127);
    }
    // Pipes must end when the command's processes have closed them.
    for (int file = 0; file <= STDERR_FILENO; file++) close(file);
    dprintf(log, "%d\n", command);

    for (;;) {
        siginfo_t info;
        if (sigwaitinfo(&awaited, &info) == SIGRTMIN && command) kill(command, info.si_value.sival_int);

        int status;
        pid_t ended;
        while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
            dprintf(log, "%d %d\n", ended, status);
            if (ended == command) command = 0;
        }
        if (ended < 0 && errno == ECHILD) return 0;
    }
}
