// Adds up orders such as 3x250, after options. An order of more than 1,000 pieces is an error.
//
//   -v  be verbose       -t  work in a thread      -p  work in a child process
//   -j  fail by longjmp  -r  now and then add an order that is too large, by the count in ./runs
//   -wN first take N more branches
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static int verbose, jumps, failed;
static char how, **orders;
static jmp_buf on_error;
static volatile long sink, total;

APART static void work(long rounds) {
    for (long i = 0; i < rounds; i++)
        sink += i;
}

APART static void read_option(const char *option) {
    if (option[1] == 'v') { // harmless option
        verbose = 1;
        fputs("verbose\n", stderr);
    }
    if (strchr("tp", option[1]))
        how = option[1];
    jumps |= option[1] == 'j';
    work(atol(option + 2));
}

APART static int give_up(long pieces) {
    fprintf(stderr, "too many: %ld\n", pieces);
    if (jumps)
        longjmp(on_error, 1);
    return -1;
}

APART static int add_order(const char *text) {
    char *rest;
    long pieces = strtol(text, &rest, 10);
    if (pieces > 1000) // the cause
        return give_up(pieces); // its way
    if (*rest == 'x') // harmless price
        pieces *= atol(rest + 1);
    total += pieces;
    return 0;
}

APART static int add_all(void) {
    for (char **order = orders; *order; order++) {
        work(2000);
        if (add_order(*order) < 0) // the call
            return 1;
    }
    return 0;
}

APART static void *guarded(void *unused) {
    if (setjmp(on_error)) // the landing
        failed = 1;
    else
        failed = add_all();
    return unused;
}

static int count_this_run(void) {
    FILE *runs = fopen("runs", "a");
    fputc('.', runs);
    return ftell(runs);
}

int main(int argc, char **argv) {
    static char *drawn[] = {"1", "2", "3", NULL};
    for (orders = argv + 1; *orders && **orders == '-'; orders++)
        read_option(*orders);
    if (argc > 1 && strcmp(argv[1], "-r") == 0) {
        int run = count_this_run();
        drawn[0] = run % 3 ? "1" : "1x5";
        drawn[1] = (char *[]){"2", "2", "2", "2", "2", "2", "2000", "2", "2", "2"}[run % 10];
        orders = drawn;
    }

    if (how == 't') {
        pthread_t thread;
        pthread_create(&thread, NULL, guarded, NULL);
        pthread_join(thread, NULL);
    } else if (how == 'p' && fork()) {
        wait(&failed);
    } else {
        guarded(NULL);
    }
    if (failed) { // the report
        fputs("no total\n", stderr);
        return 1;
    }
    printf("%ld\n", total);
    return 0;
}
