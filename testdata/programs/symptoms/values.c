// Calls with values of every kind. The tests know each of them.
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define KEPT __attribute__((noinline, noclone))

enum colour { RED, GREEN = 5, BLUE };
enum status { STATUS_OK, STATUS_BUSY, STATUS_BROKEN };
struct point { int x, y; };
struct request {
    unsigned kind : 3, is_urgent : 1;
    long length;
    const char *path;
    char tag[8];
    struct request *next;
};

volatile long sink;

KEPT int scalars(int count, unsigned char byte, bool flag, enum colour colour, const char *text, long wide, short last) {
    sink = byte + flag + colour + (long)text + wide + last;
    return -count;
}

KEPT double mixed(double ratio, struct point point, float scale) { return sink = ratio * scale + point.x + point.y; }

KEPT long serve(struct request *request) { return sink = (long)request; }

KEPT void show(const char *text) { sink = (long)text; }

KEPT enum status check(int number) {
    if (number % 5 == 0) {
        sink++;
        return STATUS_BROKEN;
    }
    return number % 2 ? STATUS_OK : STATUS_BUSY;
}

KEPT char *find(int number) {
    static char table[16];
    return number % 4 ? table + number : NULL;
}

KEPT int count_digits(int number) {
    if (number == 7) { // seven
        sink++;
        return 9;
    }
    return number > 5 ? 2 : 0;
}

int main(void) {
    char kept[] = "héllo \"there\"\n";
    scalars(-3, 200, true, BLUE, kept, 1L << 40, -7);
    scalars(4, 1, false, 9, NULL, -1, 7);
    mixed(1.5, (struct point){3, -4}, 0.25f);

    char paths[][16] = {"/etc/app.conf", "/tmp/x.log"};
    struct request first = {5, 1, 10, paths[0], "first", NULL};
    struct request second = {2, 0, 9000, paths[1], "second", &first};
    first.next = &second;
    serve(&first);
    serve(&second);
    serve(NULL);
    serve((struct request *)8);

    // One runs up to the end of its memory, and one would clear the screen.
    char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(page + 4096, 4096);
    memset(page, 'a', 4096);
    char hostile[] = "\033[2J\xff\xe2\x80\xae";
    show(page);
    show(hostile);
    show((const char *)16);

    for (int number = 1; number <= 12; number++) {
        sink += check(number) + (long)find(number) + count_digits(number);
    }
    char missing[] = "/no/such/file", folder[] = "/";
    open(missing, O_RDONLY | O_CLOEXEC);
    open(folder, O_WRONLY | O_CREAT, 0644);
    return 0;
}
