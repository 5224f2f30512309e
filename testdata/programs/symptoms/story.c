// A small parser, whose input decides which of its lines run. With -DTELL, each `if` prints its
// line and its outcome.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef TELL
static int tell(int line, int holds) { return printf("if %d %s\n", line, holds ? "yes" : "no"), holds; }
#define if(...) if (tell(__LINE__, !!(__VA_ARGS__)))
#endif

static jmp_buf failure;
volatile int total, errors;

__attribute__((noinline, noclone)) void finish(int status) { total += status; }

__attribute__((noinline)) static void fail(const char *why) {
    errors += strlen(why);
    longjmp(failure, 1);
}

static inline int is_digit(char c) { return c >= '0' && c <= '9'; }

static int number(const char *text) {
    int value = 0;
    if (*text == '-')
        fail("negative");
    while (is_digit(*text)) {
        value = 10 * value + *text++ - '0';
        total++;
    }
    if (*text != '\0' &&
        *text != '%') {
        fail("junk");
    }
    if (value > 999 || value == 13) return -1;
    return value;
}

static int compare(const void *one, const void *other) {
    total++;
    return *(const int *)one - *(const int *)other;
}

static int run(int count, char **words) {
    int values[4] = {0};
    for (int index = 0; index < count; index++) { // loop
        if (!strcmp(words[index], "skip")) continue;
        values[index] = number(words[index]);
        if (values[index] < 0) {
            errors++;
            puts("out of range");
        } else if (values[index] == 0) {
            puts("zero");
        } else {
            total += values[index];
        }
    }
    if (count > 2) qsort(values, count, sizeof *values, compare);
    return values[0];
}

int main(int argc, char **argv) {
    if (setjmp(failure)) {
        finish(-1);
        return 1;
    }
    if (argc < 2) puts("nothing to do");
    finish(run(argc - 1, argv + 1));
    return 0;
}
