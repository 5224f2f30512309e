// Counts the words of its standard input in a hash table. lbr's documents draw it.
#include <stdio.h>
#include <string.h>

#define SLOTS 2048

struct slot {
    unsigned hash, count;
};

static struct slot table[SLOTS];
static char text[1 << 20];

__attribute__((noinline)) int count_word(const char *word) {
    unsigned hash = 5381;
    for (const char *c = word; *c; c++)
        hash = hash * 33 + (*c | 0x20);

    unsigned i = hash % SLOTS;
    while (table[i].hash != hash) {
        if (table[i].count == 0) {
            table[i].hash = hash;
            break;
        }
        i = (i + 1) % SLOTS;
    }
    return ++table[i].count;
}

int main(void) {
    fread(text, 1, sizeof text - 1, stdin);
    int distinct = 0;
    for (char *word = strtok(text, " \n,.;()\""); word && distinct < SLOTS - 1; word = strtok(NULL, " \n,.;()\""))
        distinct += count_word(word) == 1;
    printf("%d distinct words\n", distinct);
    return 0;
}
