/* Building rotary tables from JSON written with single quotes, which C strings hold more readably. */
#ifndef TEST_ROPE_HELPERS_H
#define TEST_ROPE_HELPERS_H

#include <stdlib.h>

#include "support/literals.h"

static inline iop_status try_table(const test_env *env, iop_rope_config config, iop_rope_table *table) {
    const size_t size = strlen(config.json);
    char *json = zeroed(size + 1, 1);
    for (size_t i = 0; i < size; i++)
        json[i] = (char)(config.json[i] == '\'' ? '"' : config.json[i]);
    config.struct_size = sizeof config;
    config.json = json;
    *table = (iop_rope_table){.struct_size = sizeof *table};
    const iop_status status = iop_rope_table_create(env->ctx, &config, table);
    free(json);
    return status;
}

/* What a table was made from, read back from its row for position 1. */
typedef struct spectrum {
    iop_rope_table table; /* already released */
    int64_t positions;
    int64_t pairs;
    double first_cosine; /* at position 0 */
    double frequencies[256];
} spectrum;

static inline spectrum spectrum_of(const test_env *env, iop_rope_config config) {
    spectrum s = {0};
    EXPECT_OK(try_table(env, config, &s.table));
    const float *rows = s.table.cos_sin_table.data;
    s.positions = s.table.cos_sin_table.shape[0];
    s.pairs = s.table.cos_sin_table.shape[1] / 2;
    s.first_cosine = rows[0];
    for (int64_t i = 0; i < s.pairs; i++)
        s.frequencies[i] = atan2((double)rows[3 * s.pairs + i], (double)rows[2 * s.pairs + i]);
    iop_rope_table_release(env->ctx, &s.table);
    return s;
}

#define CONFIG(text, size, ...) ((iop_rope_config){.json = (text), .head_size = (size), __VA_ARGS__})
#define SPECTRUM(text, size) spectrum_of(env, CONFIG(text, size, .max_positions = 2))
#define LAYER_SPECTRUM(text, size, layer)                                                                              \
    spectrum_of(env, CONFIG(text, size, .max_positions = 2, .layer_type = (layer)))

#endif
