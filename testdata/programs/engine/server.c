// Prints a loopback port, and answers each number sent there with its square, on a thread for each connection.
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((noipa)) long answer(long question) { return question * question; }

static void *serve(void *argument) {
    int connection = (long)argument;
    long number;
    while (recv(connection, &number, sizeof number, MSG_WAITALL) == sizeof number) {
        number = answer(number);
        write(connection, &number, sizeof number);
    }
    close(connection);
    return NULL;
}

int main(void) {
    // Under Yama, only ancestors may attach otherwise.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), events = epoll_create1(0);
    bind(listener, (struct sockaddr *)&address, size);
    listen(listener, 16);
    getsockname(listener, (struct sockaddr *)&address, &size);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);

    struct epoll_event event = {EPOLLIN};
    epoll_ctl(events, EPOLL_CTL_ADD, listener, &event);
    // It treats an interrupted wait as fatal, as careless servers do.
    while (epoll_wait(events, &event, 1, -1) == 1) {
        pthread_t thread;
        pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
        pthread_detach(thread);
    }
    return 1;
}
