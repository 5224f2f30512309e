// The x87 unit remembers the address of its last instruction. This reports whose address each way of saving it gives.
#define _GNU_SOURCE
#include <cpuid.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static _Alignas(64) char area[4096] __attribute__((used));
static char report[4096];
static const uint16_t zero_divide_traps = 0x37b;

// What was seen over many tries. AMD CPUs forget the pointer at a context switch, and then store zero.
struct seen { int own, foreign; };

static void look(struct seen *seen, const char *saved, int bytes, uint64_t own) {
    uint64_t found = 0;
    memcpy(&found, saved, bytes);
    if (!memcmp(&found, &own, bytes)) seen->own++;
    else if (found) seen->foreign++;
}

static void say(const char *name, struct seen seen) {
    sprintf(report + strlen(report), "%s: %s\n", name, seen.foreign ? "foreign" : seen.own ? "own" : "zero");
}

// Runs `code`, in which label 1 is the instruction that counts. rcx, r10 and r11 hold `address`, and rax is 3, which
// asks xsave for the x87 and SSE state. They and the carry flag must stay as they are.
#define CASE(code, buffer, address, offset, bytes) do { \
    struct seen seen = {0}; \
    for (int try = 0; try < 200; try++) { \
        uint64_t own, rax = 3, rcx = (uint64_t)(address); \
        register uint64_t r10 __asm__("r10"), r11 __asm__("r11"); \
        char carry; \
        memset(buffer, 0, 1024); \
        r10 = r11 = rcx; \
        __asm__ volatile("lea 1f(%%rip), %[own]; stc;" code "; setc %[carry]; fninit" \
            : [own] "=&r"(own), [carry] "=&r"(carry), "+a"(rax), "+c"(rcx), "+r"(r10), "+r"(r11) \
            : "d"(0), [traps] "m"(zero_divide_traps) : "memory", "cc"); \
        seen.foreign += !carry || rax != 3 || rcx != (uint64_t)(address) || r10 != rcx || r11 != rcx; \
        look(&seen, (buffer) + (offset), bytes, own); \
    } \
    say(#code, seen); \
} while (0)

// AMD's fxsave and xsave store the pointer only while an exception is pending.
#define PENDING "fldcw %[traps]; fldz; fld1; 1: fdiv %%st(1);"

const char *x87_report(void) {
    char *low = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    uint64_t from_fs = (uint64_t)area - (uint64_t)__builtin_thread_pointer();
    unsigned features = 0, unused;
    report[0] = 0;

    CASE("1: fld1; fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: fld1; fnstenv (%%r10)", area, area, 12, 4);
    CASE("1: fld1; fnstenv 300(%%r11)", area, area - 300, 12, 4);
    CASE("1: fld1; fnstenv -6(%%r11,%%rax,2)", area, area, 12, 4);
    CASE("1: fld1; fnstenv (%%rcx,%%r11)", area, (uint64_t)area / 2, 12, 4);
    CASE("1: fld1; fnstenv area(%%rip)", area, 0, 12, 4);
    CASE("1: fld1; fnstenv %%fs:(%%rcx)", area, from_fs, 12, 4);
    CASE("1: fld1; fnstenv (%%ecx)", low, low + (1ul << 40), 12, 4);
    CASE("1: fld1; fnstenv -512(%%rsp); mov -500(%%rsp), %%edx; mov %%edx, (%%rcx); mov $0, %%edx", area, area, 0, 4);
    CASE("1: fld1; data16 fnstenv (%%rcx)", area, area, 6, 2);
    CASE("1: fld1; fnsave (%%rcx)", area, area, 12, 4);
    CASE("1: fld1; data16 fnsave (%%rcx)", area, area, 6, 2);

    CASE("fld1; fld1; 1: faddp; fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: flds (%%r11); fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: flds area(%%rip); fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: fld1; jc 2f; fld1; 2: fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: fld1; fnclex; fnstsw (%%rcx); fnstcw (%%rcx); fldcw (%%rcx); fwait; fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: fld1; fnstenv (%%rcx); fld1; fldenv (%%rcx); fnstenv (%%rcx)", area, area, 12, 4);
    CASE("1: fld1; fninit; fnstenv (%%rcx)", area, area, 12, 4);
    CASE("fld1; 1: fnop; fnstenv (%%rcx)", area, area, 12, 4);
    CASE("fld1; 1: ffree %%st(0); fnstenv (%%rcx)", area, area, 12, 4);
    CASE("fld1; 1: fincstp; fnstenv (%%rcx)", area, area, 12, 4);
    CASE("fld1; fld1; 1: fxch; fnstenv (%%rcx)", area, area, 12, 4);

    CASE(PENDING "fxsave (%%rcx)", area, area, 8, 4);
    CASE(PENDING "fxsave64 (%%r11)", area, area, 8, 8);
    CASE(PENDING "fxsave64 area(%%rip)", area, area, 8, 8);
    if (__builtin_cpu_supports("avx")) {
        CASE(PENDING "xsave (%%rcx)", area, area, 8, 4);
        CASE(PENDING "xsave64 (%%r10)", area, area, 8, 8);
        __get_cpuid_count(0xd, 1, &features, &unused, &unused, &unused);
    }
    if (features & bit_XSAVEOPT) CASE(PENDING "xsaveopt64 (%%rcx)", area, area, 8, 8);
    if (features & bit_XSAVEC) {
        CASE(PENDING "xsavec (%%rcx)", area, area, 8, 4);
        CASE(PENDING "xsavec64 (%%rcx)", area, area, 8, 8);
    }
    munmap(low, 4096);
    return report;
}

// Runs an x87 instruction, and returns the low half of its address.
uint32_t x87_run(void) {
    uint64_t own;
    __asm__ volatile("fld1; lea 1f(%%rip), %0; 1: fstp %%st(0)" : "=r"(own));
    return own;
}

uint32_t x87_pointer(void) {
    uint32_t environment[7];
    __asm__ volatile("fnstenv %0; fldenv %0" : "=m"(environment));
    return environment[3];
}

int main(void) { fputs(x87_report(), stdout); }
