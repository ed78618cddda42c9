#include "kinds.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "context.h"
#include "scaling.h"

typedef struct built_in_kind {
    const char *name;
    iop_rope_scaling_fn *scale; /* NULL leaves the frequencies alone */
} built_in_kind;

static const built_in_kind built_in_kinds[] = {
    {"default", NULL},
    {"mrope", NULL},
    {"linear", iop_rope_scale_linear},
    {"dynamic", iop_rope_scale_dynamic},
    {"llama3", iop_rope_scale_llama3},
    {"yarn", iop_rope_scale_yarn},
    {"deepseek_yarn", iop_rope_scale_yarn},
    {"longrope", iop_rope_scale_longrope},
    {"su", iop_rope_scale_longrope},
    {"proportional", iop_rope_scale_proportional},
};

typedef struct kind {
    const cJSON *named_by; /* NULL if the settings name none */
    const cJSON *object;   /* that holds it */
    const iop_rope_kind *registered;
    iop_rope_scaling_fn *scale;
} kind;

iop_status iop_rope_register_kind(iop_context *ctx, const char *name, iop_rope_kind_fn *function, void *user) {
    iop_enter("rope_register_kind");
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_REQUIRE(name && name[0], "name is %s, expected a rope_type", name ? "empty" : "NULL");
    IOP_REQUIRE(function, "kind is NULL, expected a function");
    const size_t name_size = strlen(name) + 1;
    iop_rope_kind *node = malloc(sizeof *node + name_size);
    if (!node) return iop_fail(IOP_ERR_NO_MEMORY, "no memory for the kind");
    node->function = function;
    node->user = user;
    memcpy(node->name, name, name_size);
    node->next = atomic_load(&ctx->rope_kinds);
    while (!atomic_compare_exchange_weak(&ctx->rope_kinds, &node->next, node)) {
    }
    return IOP_OK;
}

static const iop_rope_kind *find_registered(const iop_context *ctx, const char *name) {
    const iop_rope_kind *node = atomic_load(&((iop_context *)ctx)->rope_kinds);
    while (node && strcmp(node->name, name) != 0)
        node = node->next;
    return node;
}

static iop_status resolve_kind(const iop_context *ctx, const cJSON *object, const cJSON *name, kind *found) {
    *found = (kind){.named_by = name, .object = object};
    if (!cJSON_IsString(name)) return iop_rope_refuse(name->string, name, "the name of a kind of rope");
    found->registered = find_registered(ctx, name->valuestring);
    if (found->registered) return IOP_OK;
    for (size_t i = 0; i < sizeof built_in_kinds / sizeof built_in_kinds[0]; i++) {
        if (strcmp(built_in_kinds[i].name, name->valuestring) != 0) continue;
        found->scale = built_in_kinds[i].scale;
        /* Early Phi-3 files call longrope "yarn". */
        if (found->scale == iop_rope_scale_yarn && iop_json_member(object, "long_factor"))
            found->scale = iop_rope_scale_longrope;
        return IOP_OK;
    }
    return iop_rope_refuse(name->string, name,
                           "default, mrope, linear, dynamic, llama3, yarn, deepseek_yarn, longrope, su, proportional "
                           "or a registered kind");
}

/* Both keys may name the kind, in both objects, so long as all mean the same. */
static iop_status choose_kind(const iop_context *ctx, const iop_rope_settings *settings, kind *chosen) {
    *chosen = (kind){.object = settings->objects[0] ? settings->objects[0] : settings->objects[1],
                     .registered = find_registered(ctx, "default")};
    for (size_t place = 0; place < 4; place++) {
        const cJSON *object = settings->objects[place / 2];
        const cJSON *name = iop_json_member(object, place % 2 ? "type" : "rope_type");
        if (!name) continue;
        kind found;
        IOP_TRY(resolve_kind(ctx, object, name, &found));
        if (!chosen->named_by) *chosen = found;
        if (found.registered != chosen->registered || found.scale != chosen->scale)
            return iop_rope_conflict(chosen->named_by->string, chosen->named_by, name->string, name);
    }
    if (chosen->named_by) return IOP_OK;
    double factor = 1;
    IOP_TRY(iop_rope_number(settings, "factor", IOP_ROPE_POSITIVE, &factor));
    IOP_REQUIRE(factor == 1, "factor is %g, but no rope_type says what it scales", factor);
    return IOP_OK;
}

static iop_status run_registered(const kind *chosen, const iop_rope_problem *p, iop_rope_spectrum *spectrum) {
    char *json = chosen->object ? iop_json_print(chosen->object) : NULL;
    if (chosen->object && !json) return iop_fail(IOP_ERR_NO_MEMORY, "no memory for the settings of \"%s\"", p->kind);
    const iop_rope_kind_args args = {.struct_size = sizeof args,
                                     .settings_json = json ? json : "{}",
                                     .rotary_size = 2 * spectrum->pairs,
                                     .max_positions = p->max_positions,
                                     .theta = p->theta,
                                     .frequencies = spectrum->frequencies,
                                     .amplitude = &spectrum->amplitude};
    const char *refusal = chosen->registered->function(chosen->registered->user, &args);
    iop_enter("rope_table_create"); /* the program may have called the library */
    if (refusal) iop_fail(IOP_ERR_INVALID, "rope of kind \"%s\" refused its settings: %s", p->kind, refusal);
    cJSON_free(json);
    return refusal ? IOP_ERR_INVALID : IOP_OK;
}

static iop_status check_finite(const iop_rope_problem *p, const iop_rope_spectrum *spectrum) {
    IOP_REQUIRE(
        fabs(spectrum->amplitude) <= FLT_MAX && isfinite(spectrum->attention_scale_factor),
        "rope of kind \"%s\" gives an amplitude of %g and an attention scale factor of %g, expected finite ones",
        p->kind, spectrum->amplitude, spectrum->attention_scale_factor);
    for (int64_t i = 0; i < spectrum->pairs; i++)
        IOP_REQUIRE(isfinite(spectrum->frequencies[i] * (double)p->max_positions),
                    "rope of kind \"%s\" gives pair %" PRId64 " a frequency of %g, expected finite angles", p->kind, i,
                    spectrum->frequencies[i]);
    return IOP_OK;
}

iop_status iop_rope_compute_spectrum(const iop_context *ctx, const iop_rope_settings *settings, int64_t head_size,
                                     int64_t max_positions, iop_rope_spectrum *spectrum) {
    *spectrum = (iop_rope_spectrum){.amplitude = 1, .attention_scale_factor = 1};
    kind chosen;
    IOP_TRY(choose_kind(ctx, settings, &chosen));
    iop_rope_problem p = {.settings = settings,
                          .kind = chosen.named_by ? chosen.named_by->valuestring : "default",
                          .max_positions = max_positions,
                          .theta = 10000,
                          .partial_rotary_factor = 1};
    IOP_TRY(iop_rope_number(settings, "rope_theta", IOP_ROPE_POSITIVE, &p.theta));
    IOP_TRY(iop_rope_number(settings, "partial_rotary_factor", IOP_ROPE_FRACTION, &p.partial_rotary_factor));

    const double fraction = chosen.scale == iop_rope_scale_proportional ? 1 : p.partial_rotary_factor;
    const int64_t rotary_size = (int64_t)((double)head_size * fraction);
    IOP_REQUIRE(rotary_size >= 2 && rotary_size % 2 == 0,
                "head_size %" PRId64 " and partial_rotary_factor %g give a rotary size of %" PRId64
                ", expected an even one from 2",
                head_size, p.partial_rotary_factor, rotary_size);
    spectrum->pairs = rotary_size / 2;
    spectrum->frequencies = calloc((size_t)spectrum->pairs, sizeof(double));
    if (!spectrum->frequencies)
        return iop_fail(IOP_ERR_NO_MEMORY, "no memory for %" PRId64 " frequencies", spectrum->pairs);

    iop_rope_plain_frequencies(p.theta, spectrum);
    if (chosen.registered) IOP_TRY(run_registered(&chosen, &p, spectrum));
    if (chosen.scale) IOP_TRY(chosen.scale(&p, spectrum));
    return check_finite(&p, spectrum);
}
