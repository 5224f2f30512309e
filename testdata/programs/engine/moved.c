// Moves its own code onto other memory at the same addresses, in the ways that programs do to get huge pages.
// usage: moved HOW [wait]. It calls step() once before the move and 100 times after it, or with `wait` for ever.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, ANON = MAP_PRIVATE | MAP_ANONYMOUS };

// It has a page to itself, in the middle of the code.
__asm__(".text; .balign 4096; .globl step; .type step, @function\n"
        "step: own_step: lea 3(%rdi), %eax; ret; .size step, . - step; .balign 4096, 0xcc");
int step(int);
extern char own_step[] __attribute__((visibility("hidden")));

static void check(int is_fine) {
    if (!is_fine) perror("moving the code"), exit(1);
}

// The mapping that holds step().
static void find_text(char **start, size_t *size) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char *end;
    while (fscanf(maps, "%p-%p%*[^\n]", start, &end) == 2 && end <= own_step) {}
    *size = end - *start;
    fclose(maps);
}

void move_code(const char *how) {
    char *start = own_step;
    size_t size = PAGE;
    if (!strcmp(how, "whole")) find_text(&start, &size);
    char *copy = mmap(0, size, RW, ANON, -1, 0);
    memcpy(copy, start, size);

    if (!strcmp(how, "whole") || !strcmp(how, "part")) {
        check(!mprotect(copy, size, RX));
        check(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    } else if (!strcmp(how, "shared") || !strcmp(how, "private")) {
        // As with a file on hugetlbfs.
        int file = memfd_create("text", 0);
        check(write(file, copy, size) == size);
        check(mmap(start, size, RX, MAP_FIXED | (*how == 's' ? MAP_SHARED : MAP_PRIVATE), file, 0) == start);
    } else {
        check(mmap(start, size, RW | PROT_EXEC, ANON | MAP_FIXED, -1, 0) == start);
        memcpy(start, copy, size);
        if (!strcmp(how, "replaced")) {
            memset(start, 0x90, size);
            memcpy(start + 2048, copy, 16);
        }
        if (strcmp(how, "writable")) check(!mprotect(start, size, RX));
    }
}

int main(int argc, char **argv) {
    int total = step(0);
    move_code(argv[1]);
    if (argc > 2) {
        puts("moved"), fflush(stdout);
        for (;;) step(0), usleep(1000);
    }
    for (int i = 0; i < 100; i++) total = step(total);
    return total != 303;
}
