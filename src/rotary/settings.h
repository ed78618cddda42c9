/* Finding the rotary settings in a config.json, and reading their values. Errors name the key and its value. */
#ifndef IOP_ROTARY_SETTINGS_H
#define IOP_ROTARY_SETTINGS_H

#include "error.h"
#include "lenient_json.h"

/* Borrowed from the parsed config. */
typedef struct iop_rope_settings {
    const cJSON *model;      /* text_config, or else the whole config */
    const cJSON *objects[2]; /* rope_parameters and rope_scaling, narrowed to the layer type; either may be NULL */
    const cJSON *theta;      /* the base that stands beside the objects, under whichever name; may be NULL */
    bool per_layer;
} iop_rope_settings;

typedef enum iop_rope_range {
    IOP_ROPE_POSITIVE,
    IOP_ROPE_NOT_NEGATIVE,
    IOP_ROPE_FRACTION, /* from 0 to 1 */
    IOP_ROPE_COUNT     /* a whole number from 1 */
} iop_rope_range;

iop_status iop_rope_find_settings(const cJSON *config, const char *layer_type, iop_rope_settings *settings);

/* Looks in every place where the key may stand. `value` becomes NULL if it is absent or null. */
iop_status iop_rope_lookup(const iop_rope_settings *settings, const char *key, const cJSON **value);

/* These leave `value` as it is if the key is absent. */
iop_status iop_rope_number(const iop_rope_settings *settings, const char *key, iop_rope_range range, double *value);
iop_status iop_rope_flag(const iop_rope_settings *settings, const char *key, bool *value);

bool iop_rope_in_range(const cJSON *value, iop_rope_range range);

/* Fails with "KEY is VALUE, expected ...". */
iop_status iop_rope_refuse(const char *key, const cJSON *value, const char *expected);

/* Fails with a message that shows both of two values that contradict each other. */
iop_status iop_rope_conflict(const char *name_a, const cJSON *a, const char *name_b, const cJSON *b);

#endif
