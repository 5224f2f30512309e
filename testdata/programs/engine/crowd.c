// Threads that call `work` as fast as they can.
//
//     crowd THREADS MILLISECONDS
//
// It prints its id once they all exist. They start at the first byte, or the end, of standard input, and
// the main thread stops them after that long. With 0 they never stop.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static pthread_barrier_t start;
static atomic_int should_stop;

__attribute__((noipa)) void work(void) { __asm__ volatile(""); }

static void *be_busy(void *unused) {
    pthread_barrier_wait(&start);
    while (!should_stop) work();
    return unused;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    int size = atoi(words[1]), milliseconds = atoi(words[2]);
    // Under Yama, only ancestors may attach otherwise.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    pthread_t threads[size];
    pthread_barrier_init(&start, NULL, size + 1);
    for (int index = 0; index < size; index++) pthread_create(&threads[index], NULL, be_busy, NULL);
    printf("%d\n", getpid());
    fflush(stdout);

    getchar();
    pthread_barrier_wait(&start);
    usleep(milliseconds * 1000);
    should_stop = milliseconds > 0;
    for (int index = 0; index < size; index++) pthread_join(threads[index], NULL);
    return 0;
}
