/* Copies a call's tensors, apart from its weights. */
#include "trace/snapshot.h"

#include "arguments.h"
#include "cases/format.h"

void *iop_snapshot_field(const iop_snapshot *s, const iop_any_args *args, const char *name) {
    const iop_arg *arg = iop_operator_arg_find(&s->validation.op->public, name);
    if (!arg) return NULL;
    void *field = (char *)args + arg->offset;
    return (arg->kind == IOP_ARG_TENSOR || arg->kind == IOP_ARG_WEIGHT) && !iop_present(field) ? NULL : field;
}

/* A weight's scales and zeros follow it in the table, and are saved with it. */
static bool belongs_to_weight(const iop_snapshot *s, const iop_arg *arg) {
    const char *suffix = strrchr(arg->name, '_');
    const ptrdiff_t back = !suffix ? 0 : strcmp(suffix, "_scale") == 0 ? 1 : strcmp(suffix, "_zero") == 0 ? 2 : 0;
    return back <= arg - s->validation.op->args && arg[-back].kind == IOP_ARG_WEIGHT &&
           (!back || strncmp(arg[-back].name, arg->name, (size_t)(suffix - arg->name)) == 0);
}

/* The argument's tensor if it is saved here and has the flag. A replay makes its own host copies of lengths. */
static iop_tensor *tensor_with(iop_snapshot *s, const iop_arg *arg, int32_t flag) {
    iop_tensor *tensor = iop_tensor_argument(&s->args, arg);
    if (!tensor || !iop_present(tensor) || !(arg->flags & flag) || belongs_to_weight(s, arg)) return NULL;
    if (arg->flags & IOP_ARG_ON_HOST && iop_snapshot_field(s, &s->args, arg->name + strlen("host_"))) return NULL;
    const bool only_read = arg->flags & IOP_ARG_ROW_SCALES && !iop_has_row_scales(tensor);
    return flag == IOP_ARG_WRITTEN && only_read ? NULL : tensor;
}

/* Slots that the call does not use may hold anything, another request's keys included, so they are saved as zeros. */
static void copy_used_slots(iop_snapshot *s, const iop_tensor *to, const iop_tensor *from, const uint8_t *used) {
    const int32_t *layout = iop_snapshot_field(s, &s->args, "cache_layout");
    const int32_t axis = layout && *layout == IOP_CACHE_NZ ? 2 : 1;
    for (int64_t first = 0, end = 0; first < from->shape[axis]; first = end) {
        for (end = first + 1; end < from->shape[axis] && used[end] == used[first];)
            end++;
        const iop_tensor source = iop_tensor_slice(*from, axis, first, end - first);
        const iop_tensor destination = iop_tensor_slice(*to, axis, first, end - first);
        if (used[first]) iop_snapshot_copy(s, &destination, &source);
    }
}

static iop_tensor add_selected(iop_snapshot *s, const char *prefix, const iop_arg *arg, iop_tensor like) {
    like.shape[0] = iop_kept_count(iop_selection_for(s, arg->name), like.shape[0]);
    return iop_snapshot_add(s, prefix, arg->name, like);
}

static iop_tensor save(iop_snapshot *s, const char *prefix, const iop_arg *arg, const iop_tensor *tensor) {
    const iop_selection *selection = iop_selection_for(s, arg->name);
    const iop_tensor saved = add_selected(s, prefix, arg, *tensor);
    if (!selection || !selection->places) {
        iop_snapshot_copy(s, &saved, tensor);
        return saved;
    }
    for (int64_t unit = 0; unit < selection->units && !iop_snapshot_failed(s); unit++) {
        if (selection->places[unit] < 0) continue;
        const iop_tensor from = iop_tensor_slice(*tensor, 0, unit, 1);
        const iop_tensor to = iop_tensor_slice(saved, 0, selection->places[unit], 1);
        if (selection->slots)
            copy_used_slots(s, &to, &from, selection->slots + unit * selection->slots_per_unit);
        else
            iop_snapshot_copy(s, &to, &from);
    }
    return saved;
}

static bool validate(iop_snapshot *s, const iop_traced_call *traced) {
    s->validation =
        (iop_validation){.ctx = s->ctx, .op = iop_definition_of(traced->op), .args = &s->args, .mode = IOP_RUNNING};
    return iop_snapshot_succeeded(s, iop_struct_read("args", traced->args, &s->args, traced->op->args_size)) &&
           iop_snapshot_succeeded(s, iop_check_arguments(&s->validation));
}

bool iop_snapshot_inputs(iop_snapshot *s, const iop_traced_call *traced, int64_t room) {
    *s = (iop_snapshot){.ctx = traced->ctx, .stream = traced->stream, .room = room, .params = cJSON_CreateObject()};
    if (!iop_snapshot_allocated(s, s->params) || !validate(s, traced)) return true;
    const iop_definition *op = s->validation.op;

    /* The indices come first, and tell what is needed of the rest. */
    iop_any_args host = s->args;
    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        const iop_tensor *tensor = tensor_with(s, arg, IOP_ARG_READ);
        if (tensor && !iop_selection_for(s, arg->name))
            *iop_tensor_argument(&host, arg) = save(s, CASE_INPUT_PREFIX, arg, tensor);
    }
    if (iop_snapshot_failed(s)) return true;
    if (op->normalize) op->normalize(&host);
    if (op->check_indices && op->check_indices(&host) != IOP_OK) return false;
    iop_select_used(s, &host);

    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        const iop_tensor *tensor = tensor_with(s, arg, IOP_ARG_READ);
        if (!tensor || !iop_selection_for(s, arg->name)) continue;
        const bool only_overwritten = arg->flags & IOP_ARG_WRITTEN && op->id != IOP_OPERATOR_cache_copy;
        only_overwritten ? add_selected(s, CASE_INPUT_PREFIX, arg, *tensor) : save(s, CASE_INPUT_PREFIX, arg, tensor);
    }
    if (!iop_snapshot_failed(s)) iop_snapshot_weights(s);
    return true;
}

void iop_snapshot_outputs(iop_snapshot *s) {
    if (iop_snapshot_failed(s)) return;
    const iop_definition *op = s->validation.op;
    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        const iop_tensor *tensor = tensor_with(s, arg, IOP_ARG_WRITTEN);
        if (tensor) save(s, CASE_OUTPUT_PREFIX, arg, tensor);
    }
}
