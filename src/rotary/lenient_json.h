/* JSON as Python reads it, which is how a model's config.json is meant to be read. Needs only cJSON, so programs
 * beside the library can compile it in. */
#ifndef IOP_LENIENT_JSON_H
#define IOP_LENIENT_JSON_H

#include <cJSON.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct iop_json_error {
    char message[160]; /* one line, with the line and column where there are any */
    bool out_of_memory;
} iop_json_error;

/* Parses `size` bytes in any locale. Accepts a UTF-8 byte order mark, NULs at the end, and Infinity, -Infinity and NaN
 * as numbers. Returns a tree for cJSON_Delete, or NULL and fills in `error`. */
cJSON *iop_json_parse(const char *text, size_t size, iop_json_error *error);

/* The last member of that name. NULL if there is none, if it is null, or if `object` is not an object. */
const cJSON *iop_json_member(const cJSON *object, const char *name);

/* One line of JSON, whatever the locale, for cJSON_free. NULL if memory runs out. */
char *iop_json_print(const cJSON *value);

/* A value as a message shows it, cut short to fit. Returns `text`. */
const char *iop_json_describe(const cJSON *value, char *text, size_t size);

#endif
