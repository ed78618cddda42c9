#include "call.h"

#include <stdio.h>
#include <string.h>

call call_create(arena *memory, const iop_operator *op, const void *args) {
    const call c = {op, arena_host(memory, 1, op->args_size)};
    if (!c.args) return c;
    if (args) memcpy(c.args, args, op->args_size);
    *(size_t *)c.args = op->args_size;
    return c;
}

void *call_find(const call *c, const char *name) {
    const iop_arg *arg = iop_operator_arg_find(c->op, name);
    return arg ? call_field(c, arg) : NULL;
}

iop_tensor *call_tensor(const call *c, const char *name) {
    const iop_arg *arg = iop_operator_arg_find(c->op, name);
    if (!arg || !is_tensor_arg(arg)) return NULL;
    iop_tensor *tensor = call_field(c, arg);
    return tensor->dtype != IOP_DTYPE_NONE ? tensor : NULL;
}

int64_t call_integer(const call *c, const char *name) {
    const iop_arg *arg = iop_operator_arg_find(c->op, name);
    if (!arg) return 0;
    return arg->kind == IOP_ARG_INT ? *(const int64_t *)call_field(c, arg) : *(const int32_t *)call_field(c, arg);
}

/* Moves the tensor NAME + SUFFIX out of the call. */
static iop_tensor take_companion(const call *c, const char *name, const char *suffix) {
    char full_name[64];
    snprintf(full_name, sizeof full_name, "%s%s", name, suffix);
    iop_tensor *tensor = call_tensor(c, full_name), taken = {0};
    if (tensor) {
        taken = *tensor;
        *tensor = (iop_tensor){0};
    }
    return taken;
}

static void pack_weight(arena *memory, const call *c, const char *name, iop_tensor *weight) {
    iop_weight_part part = {.struct_size = sizeof part,
                            .weight = *weight,
                            .scale = take_companion(c, name, "_scale"),
                            .zero = take_companion(c, name, "_zero")};
    iop_pack_args args = {.parts = &part, .part_count = 1};
    const int64_t *block = call_find(c, "scale_block");
    int64_t *origin = call_find(c, "scale_origin");
    if (part.scale.dtype != IOP_DTYPE_NONE) {
        args.format = (int32_t)call_integer(c, "format");
        if (block) memcpy(args.scale_block, block, sizeof args.scale_block);
        if (call_integer(c, "quant_mode") != IOP_QUANT_NONE && !args.scale_block[0]) { /* implies one scale a row */
            args.scale_block[0] = 1;
            args.scale_block[1] = weight->shape[1];
        }
    }
    if (origin) {
        memcpy(part.scale_origin, origin, sizeof part.scale_origin);
        memset(origin, 0, sizeof part.scale_origin);
    }
    *weight = arena_pack(memory, args);
    arena_drop(memory, part.weight.data);
}

bool call_pack_weights(arena *memory, const call *c) {
    const iop_arg *arg;
    for (int32_t i = 0; !failed(memory->why) && (arg = iop_operator_arg_at(c->op, i)); i++) {
        iop_tensor *weight = arg->kind == IOP_ARG_WEIGHT ? call_tensor(c, arg->name) : NULL;
        if (weight && weight->layout != IOP_LAYOUT_PACKED) pack_weight(memory, c, arg->name, weight);
    }
    return !failed(memory->why);
}

bool call_prepare(arena *memory, const call *c, iop_exec *exec) {
    iop_op_info info = {.struct_size = sizeof info};
    if (failed(memory->why) || !succeeded(memory->why, iop_operator_query(memory->ctx, c->op, c->args, NULL, &info))) {
        return false;
    }
    *exec = arena_workspace(memory, info.workspace_size);
    return !failed(memory->why);
}
