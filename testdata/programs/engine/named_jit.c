// A JIT that names its code in /tmp/perf-PID.map. It generates `first` and then `second` over it, and each calls hit().
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef void generated(void (*)(void));

static char path[64];
static char *memory;

__attribute__((noipa)) void hit(void) {}

// Generates a function that calls its argument, always from the same address, after `padding` bytes of nops.
generated *generate(int padding) {
    static const char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3}; // push rax; call rdi; pop rax; ret
    if (!memory) memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(memory, 0x90, 64);
    memcpy(memory + 64, code, sizeof code);
    return (generated *)(memory + 64 - padding);
}

void name(generated *function, const char *name) {
    int is_first = !*path;
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, is_first ? "w" : "a");
    fprintf(map, "%lx %lx %s\n", (long)function, memory + 128 - (char *)function, name);
    fclose(map);
}

void remove_map(void) { unlink(path); }

int main(void) {
    generated *first = generate(0);
    name(first, "first");
    first(hit);
    generated *second = generate(16);
    name(second, "second");
    second(hit);
    remove_map();
}
