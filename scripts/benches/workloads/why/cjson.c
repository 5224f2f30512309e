// Parses its argument with cJSON, and checks that printing it loses nothing.
#include "cJSON.h"
#include <stdio.h>

int main(int argc, char **argv) {
    cJSON *value = cJSON_ParseWithOpts(argv[argc - 1], NULL, 1);
    if (!value) {
        fprintf(stderr, "bad JSON before: %s\n", cJSON_GetErrorPtr());
        return 1;
    }
    char *text = cJSON_Print(value);
    if (!cJSON_Compare(value, cJSON_Parse(text), 1))
        return 2;
    puts(text);
    cJSON_Delete(value);
    return 0;
}
