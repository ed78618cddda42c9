#include "settings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN_SIZE = 64 };

#define LARGEST_COUNT 0x1p53

static const char *const object_names[2] = {"rope_parameters", "rope_scaling"};

iop_status iop_rope_refuse(const char *key, const cJSON *value, const char *expected) {
    char shown[SHOWN_SIZE];
    iop_fail(IOP_ERR_INVALID, "%s is %s, expected %s", key, iop_json_describe(value, shown, sizeof shown), expected);
    return IOP_ERR_INVALID;
}

iop_status iop_rope_conflict(const char *name_a, const cJSON *a, const char *name_b, const cJSON *b) {
    char shown_a[SHOWN_SIZE], shown_b[SHOWN_SIZE];
    iop_fail(IOP_ERR_INVALID, "%s is %s but %s is %s, expected them to agree", name_a,
             iop_json_describe(a, shown_a, sizeof shown_a), name_b, iop_json_describe(b, shown_b, sizeof shown_b));
    return IOP_ERR_INVALID;
}

static const cJSON *first_member(const cJSON *object, const char *name, const char *older_name) {
    const cJSON *value = iop_json_member(object, name);
    return value ? value : iop_json_member(object, older_name);
}

static bool has_layer_types(const cJSON *object) {
    for (const cJSON *member = object->child; member; member = member->next)
        if (cJSON_IsObject(member)) return true;
    return false;
}

static iop_status refuse_layer_type(const char *layer_type, const char *key, const char *choices) {
    IOP_REQUIRE(layer_type, "layer_type is missing, but %s gives settings per layer type: %s", key, choices);
    return iop_fail(IOP_ERR_INVALID, "layer_type is \"%.64s\", but %s has settings only for %s", layer_type, key,
                    choices);
}

static iop_status narrow_to_layer(const char *key, const char *layer_type, const cJSON **object) {
    const cJSON *chosen = layer_type ? iop_json_member(*object, layer_type) : NULL;
    if (cJSON_IsObject(chosen)) {
        *object = chosen;
        return IOP_OK;
    }
    char choices[2 * SHOWN_SIZE] = "";
    for (const cJSON *member = (*object)->child; member; member = member->next) {
        const size_t used = strlen(choices);
        if (cJSON_IsObject(member))
            (void)snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", member->string);
    }
    return refuse_layer_type(layer_type, key, choices);
}

/* Before settings could be per layer type, Gemma 3 and ModernBERT gave their sliding layers' base a key of its own. */
static iop_status apply_local_theta(const char *layer_type, iop_rope_settings *s) {
    const cJSON *local = first_member(s->model, "rope_local_base_freq", "local_rope_theta");
    if (!local) return IOP_OK;
    const bool sliding = layer_type && strcmp(layer_type, "sliding_attention") == 0;
    const bool full = layer_type && strcmp(layer_type, "full_attention") == 0;
    if (!sliding && !full && !s->per_layer)
        return refuse_layer_type(layer_type, local->string, "full_attention, sliding_attention");
    if (!sliding) return IOP_OK;
    s->theta = local;
    const bool only_full_layers_scale = strcmp(local->string, "rope_local_base_freq") == 0;
    if (only_full_layers_scale && !s->per_layer) s->objects[0] = s->objects[1] = NULL;
    return IOP_OK;
}

iop_status iop_rope_find_settings(const cJSON *config, const char *layer_type, iop_rope_settings *s) {
    if (!cJSON_IsObject(config)) return iop_rope_refuse("the config", config, "a JSON object");
    const cJSON *text_config = iop_json_member(config, "text_config");
    if (text_config && !cJSON_IsObject(text_config)) return iop_rope_refuse("text_config", text_config, "an object");

    *s = (iop_rope_settings){.model = text_config ? text_config : config};
    s->theta = first_member(s->model, "rope_theta", "global_rope_theta");
    if (!s->theta) s->theta = iop_json_member(s->model, "rotary_emb_base");
    for (size_t i = 0; i < 2; i++) {
        s->objects[i] = iop_json_member(s->model, object_names[i]);
        if (!s->objects[i]) continue;
        if (!cJSON_IsObject(s->objects[i])) return iop_rope_refuse(object_names[i], s->objects[i], "an object or null");
        if (!has_layer_types(s->objects[i])) continue;
        s->per_layer = true;
        IOP_TRY(narrow_to_layer(object_names[i], layer_type, &s->objects[i]));
    }
    return apply_local_theta(layer_type, s);
}

static const cJSON *beside_objects(const iop_rope_settings *s, const char *key) {
    if (strcmp(key, "rope_theta") == 0) return s->theta;
    if (strcmp(key, "partial_rotary_factor") == 0) return first_member(s->model, key, "rotary_pct");
    const bool is_length = strstr(key, "max_position_embeddings") != NULL;
    return is_length ? iop_json_member(s->model, key) : NULL;
}

/* Not cJSON_Compare, whose time doubles with each level of objects. No setting is an object, so two never agree. */
static bool same_value(const cJSON *a, const cJSON *b) { /* NOLINT(misc-no-recursion): the depth is limited */
    if (cJSON_IsObject(a) || cJSON_IsObject(b)) return false;
    if (!cJSON_IsArray(a) || !cJSON_IsArray(b)) return cJSON_Compare(a, b, true);
    for (a = a->child, b = b->child; a && b && same_value(a, b); a = a->next)
        b = b->next;
    return !a && !b;
}

static iop_status check_agreement(const char *key, const char *place_a, const cJSON *a, const char *place_b,
                                  const cJSON *b) {
    if (!a || !b || same_value(a, b)) return IOP_OK;
    char name_a[2 * SHOWN_SIZE], name_b[2 * SHOWN_SIZE];
    (void)snprintf(name_a, sizeof name_a, "%s in %s", key, place_a);
    (void)snprintf(name_b, sizeof name_b, "%s in %s", key, place_b);
    return iop_rope_conflict(name_a, a, name_b, b);
}

iop_status iop_rope_lookup(const iop_rope_settings *s, const char *key, const cJSON **value) {
    const cJSON *beside = *value = beside_objects(s, key);
    if (strcmp(key, "max_position_embeddings") == 0) return IOP_OK;

    const cJSON *inside[2] = {iop_json_member(s->objects[0], key), iop_json_member(s->objects[1], key)};
    IOP_TRY(check_agreement(key, object_names[0], inside[0], object_names[1], inside[1]));
    const size_t place = inside[0] ? 0 : 1;
    if (inside[place]) *value = inside[place];
    /* The inner value wins, except for this key, on which readers of the file differ. */
    if (strcmp(key, "original_max_position_embeddings") == 0 && !s->per_layer)
        return check_agreement(key, object_names[place], inside[place], "the config itself", beside);
    return IOP_OK;
}

bool iop_rope_in_range(const cJSON *value, iop_rope_range range) {
    if (!cJSON_IsNumber(value) || !isfinite(value->valuedouble)) return false;
    const double number = value->valuedouble;
    switch (range) {
    case IOP_ROPE_POSITIVE: return number > 0;
    case IOP_ROPE_NOT_NEGATIVE: return number >= 0;
    case IOP_ROPE_FRACTION: return number >= 0 && number <= 1;
    default: return number >= 1 && number <= LARGEST_COUNT && number == floor(number);
    }
}

iop_status iop_rope_number(const iop_rope_settings *settings, const char *key, iop_rope_range range, double *value) {
    static const char *const expected[] = {
        [IOP_ROPE_POSITIVE] = "a finite number above 0",
        [IOP_ROPE_NOT_NEGATIVE] = "a finite number, at least 0",
        [IOP_ROPE_FRACTION] = "a number from 0 to 1",
        [IOP_ROPE_COUNT] = "a whole number, at least 1",
    };
    const cJSON *found;
    IOP_TRY(iop_rope_lookup(settings, key, &found));
    if (!found) return IOP_OK;
    if (!iop_rope_in_range(found, range)) return iop_rope_refuse(found->string, found, expected[range]);
    *value = found->valuedouble;
    return IOP_OK;
}

iop_status iop_rope_flag(const iop_rope_settings *settings, const char *key, bool *value) {
    const cJSON *found;
    IOP_TRY(iop_rope_lookup(settings, key, &found));
    if (!found) return IOP_OK;
    const bool is_bit = cJSON_IsNumber(found) && (found->valuedouble == 0 || found->valuedouble == 1);
    if (!cJSON_IsBool(found) && !is_bit) return iop_rope_refuse(key, found, "true or false");
    *value = is_bit ? found->valuedouble == 1 : cJSON_IsTrue(found);
    return IOP_OK;
}
