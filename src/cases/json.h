/* Checked values from JSON. The parser is the one that the library reads a config.json with, so both see the same. */
#ifndef CASES_JSON_H
#define CASES_JSON_H

#include "../rotary/lenient_json.h"
#include "problem.h"

/* Each parses one value, or one object, for cJSON_Delete, or returns NULL. */
cJSON *json_parse(const char *text, size_t size, problem *why);
cJSON *json_parse_object(const char *text, size_t size, problem *why);

/* Whether `item` is a whole number that a double holds exactly; 4096.0 is one. */
bool json_integer(const cJSON *item, int64_t *value);

/* Records "NAME is VALUE, expected EXPECTED" and is false. */
static inline bool json_refuse(problem *why, const char *name, const cJSON *item, const char *expected) {
    char found[80];
    return FAIL(why, "%s is %s, expected %s", name, iop_json_describe(item, found, sizeof found), expected);
}

#endif
