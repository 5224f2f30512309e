// A function with three ways to fail, one of them inside a loop. Half of its 1,000 calls fail.
#include <stdio.h>

__attribute__((noinline)) int parse_port(const char *text) {
    if (*text == 0)
        return -22;
    int port = 0;
    for (; *text; text++) {
        if ((unsigned)(*text - '0') > 9)
            return -84;
        port = port * 10 + (*text - '0');
    }
    if (port > 65535)
        return -34;
    return 0;
}

int main(void) {
    const char *inputs[] = {"80", "443", "8080", "22", "", "x1", "1y", "70000"};
    int failures = 0;
    for (int i = 0; i < 1000; i++)
        failures += parse_port(inputs[i % 8]) < 0;
    printf("%d failures\n", failures);
    return 0;
}
