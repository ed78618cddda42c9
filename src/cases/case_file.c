/* A case file's metadata. */
#include "cases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PARAMS 256

static bool parse_number(const char *text, double *value) {
    char *end = NULL;
    *value = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(*value);
}

static bool check_version(const char *text, problem *why) {
    double version = 1;
    if (text && (!parse_number(text, &version) || version < 1 || version != floor(version))) {
        return FAIL(why, "version is \"%s\", expected a whole number from 1", text);
    }
    return version <= CASE_FORMAT_VERSION ||
           FAIL(why, "the case format's version is %s, but this inferop reads up to %d; use a newer one", text,
                CASE_FORMAT_VERSION);
}

/* An entry that is absent or `usual` leaves the flag false. */
static bool read_choice(const case_file *file, const char *key, const char *usual, const char *other, bool *flag,
                        problem *why) {
    const char *text = safetensors_metadata(&file->stored, key);
    *flag = text && strcmp(text, other) == 0;
    return !text || *flag || strcmp(text, usual) == 0 ||
           FAIL(why, "%s is \"%s\", expected %s or %s", key, text, usual, other);
}

bool case_open(case_file *file, const void *bytes, size_t size, problem *why) {
    *file = (case_file){.tolerance = NAN};
    if (!safetensors_open(&file->stored, bytes, size, why)) return false;
    if (!check_version(safetensors_metadata(&file->stored, "version"), why)) return false;
    file->op = safetensors_metadata(&file->stored, "op");
    if (!file->op) return FAIL(why, "not a case file: its metadata has no \"op\"");

    const char *tolerance = safetensors_metadata(&file->stored, "tolerance");
    if (tolerance && (!parse_number(tolerance, &file->tolerance) || file->tolerance < 0)) {
        return FAIL(why, "tolerance is \"%s\", expected a finite number from 0", tolerance);
    }
    if (!read_choice(file, "rounding", "none", "step", &file->rounding_step, why) ||
        !read_choice(file, "weights", "stored", "packed", &file->packed, why)) {
        return false;
    }
    const char *params = safetensors_metadata(&file->stored, "params");
    if (!params) params = "{}";
    file->params = json_parse_object(params, strlen(params), why);
    const int members = cJSON_GetArraySize(file->params);
    if (members > MAX_PARAMS) return FAIL(why, "params has %d members, expected at most %d", members, MAX_PARAMS);
    return problem_locate(why, "params");
}

void case_close(case_file *file) {
    safetensors_close(&file->stored);
    cJSON_Delete(file->params);
    file->params = NULL;
}

const stored_tensor *case_tensor(const case_file *file, const char *prefix, const char *argument) {
    char name[96];
    snprintf(name, sizeof name, "%s%s", prefix, argument);
    return safetensors_find(&file->stored, name);
}
