// One call in 100,000 fails, long after the first.
__attribute__((noinline, noclone)) int check(int number) { return number == 77777 ? -1 : 0; }

int main(void) {
    int failures = 0;
    for (volatile int number = 0; number < 100000; number++) failures -= check(number);
    return failures - 1;
}
