// A small program to try lbr on: it adds up some numbers and classifies the total.
#include <stdio.h>

__attribute__((noinline)) int sum(const int *values, int count) {
    int total = 0;
    for (int i = 0; i < count; i++)
        total += values[i];
    return total;
}

__attribute__((noinline)) const char *classify(int total) {
    if (total < 0)
        return "negative";
    return total % 2 ? "odd" : "even";
}

int main(int argc, char **argv) {
    (void)argv;
    int values[] = {3, 1, 4, 1, 5, argc};
    int total = sum(values, 5 + (argc > 0));
    puts(classify(total));
    return 0;
}
