/* Random bytes seldom keep JSON valid, so half of libFuzzer's mutations replace one value with an awkward one. */
#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
__attribute__((visibility("default"))) size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room,
                                                                      unsigned seed);

static int is_in_value(uint8_t byte) {
    return isalnum(byte) || byte == '.' || byte == '-' || byte == '+';
}

static int starts_value(const uint8_t *bytes, size_t at) {
    return at > 0 && bytes[at - 1] && strchr(":[, ", bytes[at - 1]) && is_in_value(bytes[at]);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    static const char *const values[] = {"0",
                                         "1",
                                         "2",
                                         "3",
                                         "7",
                                         "16",
                                         "-1",
                                         "0.5",
                                         "1e-320",
                                         "1e-30",
                                         "1e30",
                                         "1e308",
                                         "65536",
                                         "2147483648",
                                         "4294967296",
                                         "9007199254740992",
                                         "9223372036854775807",
                                         "NaN",
                                         "Infinity",
                                         "null",
                                         "true",
                                         "false",
                                         "[]",
                                         "{}",
                                         "[1,2]"};
    size_t first = 0, found = 0;
    for (size_t at = 0; at < size; at++) {
        if (starts_value(bytes, at) && (size_t)rand_r(&seed) % ++found == 0) first = at;
    }
    const char *value = values[(size_t)rand_r(&seed) % (sizeof values / sizeof *values)];
    const size_t length = strlen(value);
    if (!found || size + length > room || rand_r(&seed) % 2) return LLVMFuzzerMutate(bytes, size, room);
    size_t end = first;
    while (end < size && is_in_value(bytes[end]))
        end++;
    memmove(bytes + first + length, bytes + end, size - end);
    memcpy(bytes + first, value, length); /* NOLINT(bugprone-not-null-terminated-result): part of a file */
    return size - (end - first) + length;
}
