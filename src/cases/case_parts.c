/* A weight that a case file stores in parts, in.NAME.0 and so on, becomes a handle. */
#include "cases.h"

#include <stdio.h>

typedef struct loader {
    const case_file *file;
    arena *memory;
    const char *name;
    size_t loaded; /* tensors */
} loader;

static iop_tensor load_member(loader *l, const char *suffix, int64_t index) {
    char name[80];
    snprintf(name, sizeof name, "%s%s.%lld", l->name, suffix, (long long)index);
    const stored_tensor *stored = case_tensor(l->file, CASE_INPUT_PREFIX, name);
    l->loaded += stored != NULL;
    return stored ? arena_upload(l->memory, stored->view) : (iop_tensor){0};
}

static bool read_layout(const call *c, const cJSON *layout, iop_pack_args *pack, problem *why) {
    const iop_arg *format = iop_operator_arg_find(c->op, "format");
    const cJSON *origins = iop_json_member(layout, "scale_origins"), *value;
    if (!cJSON_IsArray(origins) || !origins->child)
        return json_refuse(why, "scale_origins", origins, "a list with a pair for each part");
    pack->part_count = cJSON_GetArraySize(origins);
    if (format && (value = iop_json_member(layout, "format")) && !case_read_enum(format, value, &pack->format, why))
        return false;
    if ((value = iop_json_member(layout, "stack")) && !case_read_integers("stack", 1, value, &pack->stack, why))
        return false;
    value = iop_json_member(layout, "scale_block");
    return !value || case_read_integers("scale_block", 2, value, pack->scale_block, why);
}

static bool load_weight(loader *l, const call *c, const cJSON *layout, bool packed) {
    problem *why = l->memory->why;
    iop_pack_args pack = {.borrow = !packed};
    if (call_tensor(c, l->name)) return FAIL(why, "stored both whole and in parts");
    if (!read_layout(c, layout, &pack, why)) return false;
    if ((size_t)pack.part_count > l->file->stored.count) return FAIL(why, "scale_origins lists parts that are missing");
    iop_weight_part *parts = arena_host(l->memory, (size_t)pack.part_count, sizeof *parts);
    const cJSON *origin = iop_json_member(layout, "scale_origins")->child;
    for (int64_t i = 0; parts && origin && !failed(why); i++, origin = origin->next) {
        parts[i].struct_size = sizeof *parts;
        parts[i].weight = load_member(l, "", i);
        parts[i].scale = load_member(l, "_scale", i);
        parts[i].zero = load_member(l, "_zero", i);
        case_read_integers("a scale origin", 2, origin, parts[i].scale_origin, why);
    }
    pack.parts = parts;
    *(iop_tensor *)call_find(c, l->name) = arena_pack(l->memory, pack);
    return !failed(why);
}

bool case_load_parts(const case_file *file, arena *memory, const call *c, bool packed, size_t part_tensors) {
    loader l = {.file = file, .memory = memory};
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(c->op, i)); i++) {
        const cJSON *layout = arg->kind == IOP_ARG_WEIGHT ? iop_json_member(file->params, arg->name) : NULL;
        l.name = arg->name;
        if (cJSON_IsObject(layout) && !load_weight(&l, c, layout, packed)) return problem_locate(memory->why, l.name);
    }
    return l.loaded == part_tensors ||
           FAIL(memory->why, "%zu numbered tensors belong to no part that params lists", part_tensors - l.loaded);
}
