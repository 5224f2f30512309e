// Calls `run` of the library that it is linked with.
void run(void);

int main(void) {
    run();
    return 0;
}
