#include "call.h"

double dtype_tolerance(int32_t dtype) {
    switch (dtype) {
    case IOP_F32: return 5e-5;
    case IOP_F16: return 0.003;
    case IOP_BF16: return 0.02;
    default: return 0;
    }
}

void call_init(test_call *call, const char *op, uint64_t seed) {
    memset(call, 0, sizeof *call);
    call->op = iop_operator_find(op);
    EXPECT(call->op, "there is no operator %s", op);
    call->args.struct_size = call->op->args_size;
    call->rng.state = seed;
    call->dtype = (int32_t)RANDOM_CHOICE(&call->rng, IOP_F32, IOP_F32, IOP_F16, IOP_BF16);
    call->tolerance = dtype_tolerance(call->dtype);
}

void call_free(test_call *call) {
    while (call->buffer_count > 0)
        guarded_free(&call->buffers[--call->buffer_count]);
}

void *call_field(const test_call *call, const char *name) {
    const iop_arg *arg = iop_operator_arg_find(call->op, name);
    return arg ? (char *)&call->args + arg->offset : NULL;
}

iop_tensor *call_tensor_at(const test_call *call, int32_t index) {
    const iop_arg *arg = iop_operator_arg_at(call->op, index);
    if (arg->kind != IOP_ARG_TENSOR && arg->kind != IOP_ARG_WEIGHT) return NULL;
    iop_tensor *tensor = (iop_tensor *)((char *)&call->args + arg->offset);
    return iop_present(tensor) ? tensor : NULL;
}

void call_rebase(test_call *call, unsigned char *const *bases) {
    FOR_EACH_ARG(index, call->op) {
        iop_tensor *tensor = call_tensor_at(call, index);
        for (int i = 0; tensor && i < call->buffer_count; i++) {
            const uintptr_t offset = (uintptr_t)tensor->data - (uintptr_t)call->buffers[i].bytes;
            if (offset >= call->buffers[i].size) continue;
            tensor->data = bases[i] + offset;
            break;
        }
    }
}

void call_clone(const test_call *call, test_call *copy) {
    guarded buffers[MAX_CALL_BUFFERS];
    unsigned char *bases[MAX_CALL_BUFFERS] = {0};
    for (int i = 0; i < call->buffer_count; i++) {
        buffers[i] = guarded_alloc(call->buffers[i].size, call->buffers[i].edge);
        bases[i] = memcpy(buffers[i].bytes, call->buffers[i].bytes, call->buffers[i].size);
    }
    *copy = *call;
    call_rebase(copy, bases);
    memcpy(copy->buffers, buffers, (size_t)call->buffer_count * sizeof buffers[0]);
}

static void print_list(const char *label, const int64_t *values, int64_t count) {
    print_error(" %s[", label);
    for (int64_t i = 0; i < count; i++)
        print_error("%s%" PRId64, i ? ", " : "", values[i]);
    print_error("]");
}

static void print_tensor(const iop_tensor *tensor) {
    enum { SHOWN = 10 };
    print_list(iop_dtype_name(tensor->dtype), tensor->shape, tensor->rank);
    print_list("strides ", tensor->strides, tensor->rank);
    if (tensor->rank != 1 || tensor->shape[0] > SHOWN || tensor->dtype < IOP_I32) return;
    int64_t values[SHOWN];
    for (int64_t i = 0; i < tensor->shape[0]; i++)
        values[i] = iop_index_at(tensor, i);
    print_list("= ", values, tensor->shape[0]);
}

/* Returns false if the argument is zero. */
static bool print_scalar(const iop_arg *arg, const void *field) {
    const bool narrow = arg->kind == IOP_ARG_FLAG || arg->kind == IOP_ARG_ENUM;
    const bool optional = arg->kind == IOP_ARG_OPTIONAL_INT || arg->kind == IOP_ARG_OPTIONAL_FLOAT;
    const bool several = arg->kind == IOP_ARG_INT && arg->count > 1;
    static const int64_t zeros[IOP_MAX_RANK];
    const size_t words = several ? (size_t)arg->count : 1 + (size_t)optional;
    if (memcmp(field, zeros, narrow ? sizeof(int32_t) : words * sizeof(int64_t)) == 0) return false;

    print_error("  %s:", arg->name);
    if (narrow)
        print_error(" %d", *(const int32_t *)field);
    else if (arg->kind == IOP_ARG_FLOAT || arg->kind == IOP_ARG_OPTIONAL_FLOAT)
        print_error(" %g", *(const double *)field);
    else
        print_list("", field, several ? arg->count : 1);
    return true;
}

void call_print(const test_call *call) {
    static const char *const forms[] = {"", ", weights borrowed", ", weights packed"};
    print_error("%s%s\n", call->op->name, forms[call->weights]);
    FOR_EACH_ARG(index, call->op) {
        const iop_arg *arg = iop_operator_arg_at(call->op, index);
        const iop_tensor *tensor = call_tensor_at(call, index);
        if (tensor) {
            print_error("  %s:", arg->name);
            print_tensor(tensor);
        }
        const bool is_scalar = arg->kind != IOP_ARG_TENSOR && arg->kind != IOP_ARG_WEIGHT;
        if (tensor || (is_scalar && print_scalar(arg, call_field(call, arg->name)))) print_error("\n");
    }
}
