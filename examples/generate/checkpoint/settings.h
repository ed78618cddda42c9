/* Checked values from an object of config.json. After a failure, each reader returns something harmless. */
#ifndef GENERATE_SETTINGS_H
#define GENERATE_SETTINGS_H

#include "json.h"

#define MAX_SIZE (1 << 20) /* of a dimension, so that a product of three fits 64 bits */
#define REQUIRED (-1)      /* in place of a fallback */

typedef struct settings {
    const cJSON *object;
    problem *why;
} settings;

/* NULL if it is missing or null. */
const cJSON *setting(settings s, const char *name);

/* A written null, which for some settings means "none" rather than the default. */
bool setting_is_null(settings s, const char *name);

/* A member that must be an object, if it is there. */
settings nested_settings(settings s, const char *name);

int64_t read_integer(settings s, const char *name, int64_t least, int64_t most, int64_t fallback);
int64_t read_size(settings s, const char *name, int64_t fallback);
double read_positive(settings s, const char *name, double most, double fallback);
bool read_flag(settings s, const char *name, bool fallback);

/* Refuses a size that is given and is not `size`, which `source` gave. */
void require_agreement(settings s, const char *name, int64_t size, const char *source);

bool is_string(const cJSON *value, const char *text);
void refuse_setting(settings s, const char *name, const char *expected);

/* Refuse the setting unless it is missing or has the one value that is implemented. */
void allow_only(settings s, const char *name, const char *text);
void allow_only_off(settings s, const char *name);

#endif
