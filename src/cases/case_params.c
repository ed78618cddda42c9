/* A case's `params` become the call's scalar arguments and its rotary table. */
#include "cases.h"

#include <stdio.h>
#include <string.h>

bool case_read_integers(const char *name, int32_t count, const cJSON *value, int64_t *field, problem *why) {
    if (count <= 1) return json_integer(value, field) || json_refuse(why, name, value, "a whole number");
    bool valid = cJSON_IsArray(value) && cJSON_GetArraySize(value) == count;
    for (int i = 0; valid && i < count; i++)
        valid = json_integer(cJSON_GetArrayItem(value, i), &field[i]);
    char expected[48];
    snprintf(expected, sizeof expected, "a list of %d whole numbers", (int)count);
    return valid || json_refuse(why, name, value, expected);
}

static bool set_float(const iop_arg *arg, const cJSON *value, double *field, problem *why) {
    *field = cJSON_GetNumberValue(value);
    return cJSON_IsNumber(value) || json_refuse(why, arg->name, value, "a number");
}

static bool set_flag(const iop_arg *arg, const cJSON *value, int32_t *field, problem *why) {
    *field = cJSON_IsTrue(value);
    return cJSON_IsBool(value) || json_refuse(why, arg->name, value, "true or false");
}

bool case_read_enum(const iop_arg *arg, const cJSON *value, int32_t *field, problem *why) {
    char expected[256] = "one of";
    for (int32_t i = 0; i < arg->count; i++) {
        if (cJSON_IsString(value) && strcmp(arg->choices[i], value->valuestring) == 0) {
            *field = i;
            return true;
        }
        const size_t length = strlen(expected);
        snprintf(expected + length, sizeof expected - length, "%s %s", i ? "," : "", arg->choices[i]);
    }
    return json_refuse(why, arg->name, value, expected);
}

static bool set_param(const call *c, const cJSON *value, problem *why) {
    const iop_arg *arg = iop_operator_arg_find(c->op, value->string);
    if (!arg) return FAIL(why, "%s has no parameter \"%s\"", c->op->name, value->string);
    if (arg->kind == IOP_ARG_WEIGHT && cJSON_IsObject(value)) return true; /* for case_load_parts */
    void *field = call_field(c, arg);
    switch (arg->kind) {
    case IOP_ARG_INT: return case_read_integers(arg->name, arg->count, value, field, why);
    case IOP_ARG_FLOAT: return set_float(arg, value, field, why);
    case IOP_ARG_FLAG: return set_flag(arg, value, field, why);
    case IOP_ARG_ENUM: return case_read_enum(arg, value, field, why);
    case IOP_ARG_OPTIONAL_INT:
        ((iop_optional_int *)field)->given = 1;
        return case_read_integers(arg->name, arg->count, value, &((iop_optional_int *)field)->value, why);
    case IOP_ARG_OPTIONAL_FLOAT:
        ((iop_optional_float *)field)->given = 1;
        return set_float(arg, value, &((iop_optional_float *)field)->value, why);
    default: return FAIL(why, "%s is a tensor of %s, not a parameter", arg->name, c->op->name);
    }
}

/* The size of the heads that the call rotates, from whichever tensor shows it; 0 if none does. */
static int64_t rotated_head_size(const call *c) {
    const iop_tensor *rope_cache = call_tensor(c, "rope_cache");
    if (rope_cache && rope_cache->rank == 4) return rope_cache->shape[1] * rope_cache->shape[3]; /* NZ */
    static const char *const with_heads[] = {"rope_cache", "k_cache", "q"};
    for (size_t i = 0; i < COUNT(with_heads); i++) {
        const iop_tensor *tensor = call_tensor(c, with_heads[i]);
        if (tensor && tensor->rank > 0) return tensor->shape[tensor->rank - 1];
    }
    const iop_tensor *qkv = call_tensor(c, "qkv");
    const int64_t q_heads = call_integer(c, "q_heads");
    return qkv && q_heads > 0 ? qkv->shape[1] / q_heads : 0;
}

static bool read_rope_params(const cJSON *params, iop_rope_config *config, problem *why) {
    const cJSON *settings = iop_json_member(params, "config"), *layer_type = iop_json_member(params, "layer_type");
    const cJSON *max_positions = iop_json_member(params, "max_positions");
    if (!cJSON_IsObject(settings)) return json_refuse(why, "config", settings, "an object");
    if (layer_type && !cJSON_IsString(layer_type)) return json_refuse(why, "layer_type", layer_type, "a string");
    config->layer_type = cJSON_GetStringValue(layer_type);
    return !max_positions || json_integer(max_positions, &config->max_positions) ||
           json_refuse(why, "max_positions", max_positions, "a whole number");
}

/* A few bytes of a file must not ask for minutes of work. */
static bool check_table_size(const cJSON *settings, const iop_rope_config *config, problem *why) {
    const cJSON *text = iop_json_member(settings, "text_config");
    const cJSON *length = iop_json_member(text ? text : settings, "max_position_embeddings");
    const double rows = config->max_positions ? (double)config->max_positions : cJSON_GetNumberValue(length);
    return !(rows * (double)config->head_size > CASE_MAX_TABLE_VALUES) ||
           FAIL(why, "%s is %.0f, which makes a rotary table of more than 2^28 values",
                config->max_positions ? "max_positions" : "max_position_embeddings", rows);
}

static bool set_rope_table(const cJSON *params, arena *memory, const call *c) {
    iop_rope_config config = {.head_size = rotated_head_size(c)};
    if (!read_rope_params(params, &config, memory->why)) return false;
    if (!check_table_size(iop_json_member(params, "config"), &config, memory->why)) return false;
    if (call_tensor(c, "cos_sin_table")) return FAIL(memory->why, "both config and in.cos_sin_table, expected one");
    char *json = iop_json_print(iop_json_member(params, "config"));
    if (!json) return FAIL(memory->why, "out of memory");
    config.json = json;
    const iop_rope_table table = arena_rope_table(memory, config);
    cJSON_free(json);

    *(iop_tensor *)call_find(c, "cos_sin_table") = table.cos_sin_table;
    int64_t *section = call_find(c, "mrope_section");
    int32_t *interleaved = call_find(c, "mrope_interleaved");
    if (section && !iop_json_member(params, "mrope_section")) {
        memcpy(section, table.mrope_section, sizeof table.mrope_section);
    }
    if (interleaved && !iop_json_member(params, "mrope_interleaved")) *interleaved = table.mrope_interleaved;
    return !failed(memory->why);
}

static bool is_rope_param(const char *name) {
    return strcmp(name, "config") == 0 || strcmp(name, "layer_type") == 0 || strcmp(name, "max_positions") == 0;
}

bool case_set_params(const case_file *file, arena *memory, const call *c) {
    const bool rotates = call_find(c, "cos_sin_table") != NULL;
    bool wants_table = false;
    for (const cJSON *value = file->params->child; value; value = value->next) {
        if (iop_json_member(file->params, value->string) != value) continue; /* null, or given again later */
        if (rotates && is_rope_param(value->string)) {
            wants_table = true;
        } else if (!set_param(c, value, memory->why)) {
            return false;
        }
    }
    return !wants_table || set_rope_table(file->params, memory, c);
}
