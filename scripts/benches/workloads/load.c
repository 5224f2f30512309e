// Loads a memcached on loopback from four connections, checks every answer, prints how many it got,
// and shuts the server down.
//
//     load PORT BATCHES [SECONDS]     each connection sends BATCHES batches, or sends for SECONDS
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { CONNECTIONS = 4, PAIRS = 16, TRIES = 6000 };

static int port;
static long batches;
static double deadline, seconds;

static void check(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "load: %s\n", what);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Waits for the server to start.
static int connect_to_server(void) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    for (int try = 0;; try++) {
        int server = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(server, (struct sockaddr *)&address, sizeof address) == 0) {
            return server;
        }
        check(try < TRIES, "there is no server");
        close(server);
        usleep(5000);
    }
}

static void *send_batches(void *name) {
    int server = connect_to_server();
    long batch = 0;
    for (; batch < batches || now() < deadline; batch++) {
        char asked[4096], expected[4096], got[4096];
        int asked_len = 0, expected_len = 0;
        for (long item = batch * PAIRS; item < (batch + 1) * PAIRS; item++) {
            long key = (long)name * 10000 + item % 10000;
            asked_len += sprintf(asked + asked_len, "set %ld 0 0 12\r\n%012ld\r\nget %ld\r\n", key, item, key);
            expected_len += sprintf(expected + expected_len, "STORED\r\nVALUE %ld 0 12\r\n%012ld\r\nEND\r\n", key, item);
        }
        check(write(server, asked, asked_len) == asked_len, "a request was not sent");
        check(recv(server, got, expected_len, MSG_WAITALL) == expected_len, "an answer is missing");
        check(memcmp(got, expected, expected_len) == 0, "an answer is wrong");
    }
    return (void *)(batch * PAIRS * 2);
}

int main(int count, char **words) {
    port = atoi(words[1]);
    batches = atol(words[2]);
    seconds = count > 3 ? atof(words[3]) : 0;
    int control = connect_to_server();
    deadline = now() + seconds;

    pthread_t threads[CONNECTIONS];
    for (long name = 0; name < CONNECTIONS; name++) {
        pthread_create(&threads[name], NULL, send_batches, (void *)name);
    }
    long answers = 0;
    for (int name = 0; name < CONNECTIONS; name++) {
        void *got;
        pthread_join(threads[name], &got);
        answers += (long)got;
    }
    printf("%ld\n", answers);
    check(write(control, "shutdown\r\n", 10) == 10, "the server is gone");
}
