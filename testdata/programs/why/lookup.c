// Prints the numbers of its arguments, and rejects a word that it does not know.
#include <stdio.h>
#include <string.h>

static const char *volatile words[] = {"zero", "one", "two", NULL};

__attribute__((noinline)) static int number_of(const char *word) {
    for (int index = 0; words[index]; index++)
        if (strcmp(words[index], word) == 0)
            return index;
    return -1;
}

__attribute__((noinline)) static int report_error(const char *word) {
    fprintf(stderr, "unknown: %s\n", word);
    return 1;
}

int main(int argc, char **argv) {
    for (int index = 1; index < argc; index++) {
        int number = number_of(argv[index]);
        if (number < 0) // the test
            return report_error(argv[index]);
        printf("%d\n", number);
    }
}
