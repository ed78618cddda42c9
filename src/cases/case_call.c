/* A case's tensors become a call on the context's device. */
#include "cases.h"

#include <ctype.h>
#include <string.h>

/* NaN in every float type, and in an integer type a value that no case expects by chance. */
#define FLOAT_POISON 0xff
#define INTEGER_POISON 0xa5

static const char *after_prefix(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* Counts in `part_tensors`, and leaves for later, an input whose name ends in a number. */
static bool load_tensor(arena *memory, const call *c, const stored_tensor *tensor, size_t *part_tensors) {
    const char *input = after_prefix(tensor->name, CASE_INPUT_PREFIX);
    const char *name = input ? input : after_prefix(tensor->name, CASE_OUTPUT_PREFIX);
    if (!name) return FAIL(memory->why, "a tensor is named \"%s\", expected in.NAME or out.NAME", tensor->name);
    const iop_arg *arg = iop_operator_arg_find(c->op, name);
    const char *number = input ? strchr(input, '.') : NULL;
    const bool is_part = number && isdigit((unsigned char)number[1]);
    if (!is_part && (!arg || !is_tensor_arg(arg)))
        return FAIL(memory->why, "%s has no tensor \"%s\"", c->op->name, name);
    if (tensor->view.dtype == IOP_DTYPE_NONE) {
        return FAIL(memory->why, "%s is %s, which no operator takes", tensor->name, tensor->type_name);
    }
    *part_tensors += is_part;
    if (!input || is_part) return true;
    const bool on_host = arg->flags & IOP_ARG_ON_HOST;
    *(iop_tensor *)call_field(c, arg) =
        on_host ? arena_host_copy(memory, tensor->view) : arena_upload(memory, tensor->view);
    return !failed(memory->why);
}

/* For devices that need lengths on the host: host_NAME is a copy of NAME. */
static void add_host_copies(const case_file *file, arena *memory, const call *c) {
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(c->op, i)); i++) {
        const char *original = arg->flags & IOP_ARG_ON_HOST ? after_prefix(arg->name, "host_") : NULL;
        const stored_tensor *stored = original ? case_tensor(file, CASE_INPUT_PREFIX, original) : NULL;
        if (stored && !call_tensor(c, arg->name))
            *(iop_tensor *)call_field(c, arg) = arena_host_copy(memory, stored->view);
    }
}

/* Whether the tensor is an output that the library has described and the file gives no contents for. */
static bool is_fresh_output(const case_file *file, const call *c, const iop_arg *arg) {
    return (arg->flags & IOP_ARG_WRITTEN) && call_tensor(c, arg->name) &&
           !case_tensor(file, CASE_INPUT_PREFIX, arg->name);
}

/* An output that is optional in some calls may be required in this one; only the library can tell. */
static void drop_if_unneeded(iop_context *ctx, const call *c, iop_tensor *output) {
    const iop_tensor described = *output;
    iop_op_info info = {.struct_size = sizeof info};
    *output = (iop_tensor){0};
    if (iop_operator_query(ctx, c->op, c->args, NULL, &info) == IOP_ERR_INVALID) *output = described;
}

static iop_tensor poisoned(arena *memory, iop_tensor like) {
    const iop_tensor output = arena_tensor(memory, like);
    const size_t bytes = tensor_bytes(&output);
    arena scratch = {.ctx = memory->ctx, .why = memory->why};
    void *poison = arena_host(&scratch, bytes, 1);
    if (poison) memset(poison, like.dtype <= IOP_FP8_E4M3 ? FLOAT_POISON : INTEGER_POISON, bytes);
    arena_copy(memory, output.data, poison, bytes, IOP_COPY_TO_DEVICE);
    arena_release(&scratch);
    return output;
}

static bool check_output_size(const case_file *file, const char *name, const iop_tensor *output, problem *why) {
    const stored_tensor *expected = case_tensor(file, CASE_OUTPUT_PREFIX, name);
    double values = 1;
    for (int32_t axis = 0; axis < output->rank; axis++)
        values *= (double)output->shape[axis];
    return values <= CASE_MAX_OUTPUT_VALUES || (expected && values <= (double)tensor_elements(&expected->view)) ||
           FAIL(why, "%s would be %s, more than 2^30 values that the file does not hold", name,
                describe_shape(output).text);
}

static void add_outputs(const case_file *file, arena *memory, const call *c) {
    if (!succeeded(memory->why, iop_operator_describe_outputs(memory->ctx, c->op, c->args))) return;
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(c->op, i)); i++) {
        if (!is_fresh_output(file, c, arg)) continue;
        iop_tensor *output = call_field(c, arg);
        if ((arg->flags & IOP_ARG_OPTIONAL) && !case_tensor(file, CASE_OUTPUT_PREFIX, arg->name)) {
            drop_if_unneeded(memory->ctx, c, output);
        }
        if (output->dtype != IOP_DTYPE_NONE && check_output_size(file, arg->name, output, memory->why))
            *output = poisoned(memory, *output);
    }
}

call case_load_call(const case_file *file, arena *memory, bool packed) {
    const iop_operator *op = iop_operator_find(file->op);
    if (!op) {
        problem_record(memory->why, IOP_ERR_INVALID, "there is no operator \"%s\"", file->op);
        return (call){0};
    }
    const call c = call_create(memory, op, NULL);
    if (!c.args) return c;
    size_t part_tensors = 0;
    for (size_t i = 0; i < file->stored.count; i++) {
        if (!load_tensor(memory, &c, &file->stored.tensors[i], &part_tensors)) return (call){0};
    }
    add_host_copies(file, memory, &c);
    if (case_load_parts(file, memory, &c, packed, part_tensors) && case_set_params(file, memory, &c))
        add_outputs(file, memory, &c);
    return failed(memory->why) ? (call){0} : c;
}
