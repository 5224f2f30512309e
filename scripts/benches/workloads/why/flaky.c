// A test that fails about one time in ten: by its random `seed`, or by a `race` with a thread that
// is meant to be quicker. Other ways that it goes are random too, and harmless.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static _Atomic(const char *) setting;
static volatile int kinds[4];

static void *load_setting(void *unused) {
    usleep(rand() % 20000);
    setting = "7";
    return unused;
}

APART static int read_setting(void) {
    const char *text = setting;
    if (!text) // the race decides
        return -1;
    return atoi(text);
}

APART static int bucket_of(int key) {
    if (key % 4 == 0)
        kinds[0]++;
    if (key % 50 == 1)
        kinds[1]++;
    if (key % 97 == 5) { // the seed decides
        kinds[2]++;
        return -1;
    }
    return key % 16;
}

int main(int argc, char **argv) {
    unsigned seed;
    if (getrandom(&seed, sizeof seed, 0) < 0)
        return 2;
    srand(seed);

    int result = 0;
    if (strcmp(argv[argc - 1], "race") == 0) {
        pthread_t loader;
        pthread_create(&loader, NULL, load_setting, NULL);
        usleep(18000);
        result = read_setting();
        pthread_join(loader, NULL);
    } else {
        for (int i = 0; i < 10 && result >= 0; i++)
            result = bucket_of(rand());
    }
    if (result < 0)
        puts("FAILED");
    return result < 0;
}
