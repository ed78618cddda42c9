#include "settings.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const cJSON *setting(settings s, const char *name) {
    return iop_json_member(s.object, name);
}

bool setting_is_null(settings s, const char *name) {
    return !setting(s, name) && cJSON_GetObjectItemCaseSensitive(s.object, name);
}

void refuse_setting(settings s, const char *name, const char *expected) {
    json_refuse(s.why, name, setting(s, name), expected);
}

settings nested_settings(settings s, const char *name) {
    const cJSON *value = setting(s, name);
    if (value && !cJSON_IsObject(value)) refuse_setting(s, name, "an object");
    return (settings){cJSON_IsObject(value) ? value : NULL, s.why};
}

int64_t read_integer(settings s, const char *name, int64_t least, int64_t most, int64_t fallback) {
    const cJSON *value = setting(s, name);
    int64_t number = fallback;
    if (value ? json_integer(value, &number) && number >= least && number <= most : fallback != REQUIRED) return number;
    char expected[80];
    snprintf(expected, sizeof expected, "a whole number from %" PRId64 " to %" PRId64, least, most);
    refuse_setting(s, name, expected);
    return least;
}

int64_t read_size(settings s, const char *name, int64_t fallback) {
    return read_integer(s, name, 1, MAX_SIZE, fallback);
}

double read_positive(settings s, const char *name, double most, double fallback) {
    const cJSON *value = setting(s, name);
    if (!value) return fallback;
    const double number = cJSON_GetNumberValue(value);
    if (number >= FLT_MIN && number <= most) return number;
    char expected[80];
    snprintf(expected, sizeof expected, "a number above 0, up to %g", most);
    refuse_setting(s, name, expected);
    return fallback;
}

bool read_flag(settings s, const char *name, bool fallback) {
    const cJSON *value = setting(s, name);
    if (!value) return fallback;
    return cJSON_IsBool(value) ? cJSON_IsTrue(value) : json_refuse(s.why, name, value, "true or false");
}

void require_agreement(settings s, const char *name, int64_t size, const char *source) {
    const int64_t own = read_size(s, name, size);
    if (own == size) return;
    problem_record(s.why, IOP_ERR_INVALID, "%s is %" PRId64 " but %s gives %" PRId64 ", expected them to agree", name,
                   own, source, size);
}

bool is_string(const cJSON *value, const char *text) {
    return cJSON_IsString(value) && strcmp(value->valuestring, text) == 0;
}

void allow_only(settings s, const char *name, const char *text) {
    if (!setting(s, name) || is_string(setting(s, name), text)) return;
    char expected[80];
    snprintf(expected, sizeof expected, "%s: no other is implemented", text);
    refuse_setting(s, name, expected);
}

void allow_only_off(settings s, const char *name) {
    if (setting(s, name) && !cJSON_IsFalse(setting(s, name))) refuse_setting(s, name, "none: it is not implemented");
}
