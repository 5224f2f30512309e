// Each of N threads sorts the same amount, through calls that return and branch indirectly.
#include <pthread.h>
#include <stdlib.h>

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void *sort(void *unused) {
    int values[4096];
    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        for (int i = 0; i < 4096; i++)
            values[i] = rand_r(&seed) >> 1;
        qsort(values, 4096, sizeof *values, compare);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    int count = argc > 1 ? atoi(argv[1]) % 65 : 1;
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, sort, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
