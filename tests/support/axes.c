#include "axes.h"

static bool is_named(const char *text, size_t length, const char *name) {
    return (strlen(name) == length && strncmp(text, name, length) == 0) ||
           (strcmp(name, "T") == 0 && length == 1 && text[0] == 'M');
}

/* Reads shapes such as "[M, K] or [M, H, K]". Returns -1 if the one of the tensor's rank lacks the name. */
static int32_t named_axis(const char *shapes, const iop_tensor *tensor, const char *name) {
    if (strcmp(shapes, "[..., N]") == 0) {
        if (strcmp(name, "N") == 0) return tensor->rank - 1;
        return strcmp(name, "T") == 0 && tensor->rank > 1 ? 0 : -1;
    }
    for (const char *at = strchr(shapes, '['); at; at = strchr(at, '[')) {
        int32_t rank = 0, found = -1;
        for (; *at != ']'; rank++) {
            at += 1 + (*at == ',');
            const size_t length = strcspn(at, ",]");
            if (is_named(at, length, name)) found = rank;
            at += length;
        }
        if (rank == tensor->rank) return found;
    }
    return -1;
}

static int32_t axis_of_arg(const test_call *call, int32_t index, const char *name) {
    const iop_tensor *tensor = call_tensor_at(call, index);
    return tensor ? named_axis(iop_operator_arg_at(call->op, index)->shape, tensor, name) : -1;
}

int64_t dimension_size(const test_call *call, const char *name) {
    FOR_EACH_ARG(index, call->op) {
        const int32_t axis = axis_of_arg(call, index, name);
        if (axis >= 0) return call_tensor_at(call, index)->shape[axis];
    }
    return 0;
}

test_call slice_dimension(const test_call *call, const char *name, int64_t start, int64_t count) {
    test_call part = *call;
    FOR_EACH_ARG(index, call->op) {
        const int32_t axis = axis_of_arg(call, index, name);
        iop_tensor *tensor = call_tensor_at(&part, index);
        if (axis >= 0) *tensor = iop_tensor_slice(*tensor, axis, start, count);
    }
    return part;
}

test_call resize_dimension(const test_call *call, const char *name, int64_t size) {
    test_call resized = *call;
    FOR_EACH_ARG(index, call->op) {
        const int32_t axis = axis_of_arg(call, index, name);
        iop_tensor *tensor = call_tensor_at(&resized, index);
        if (axis < 0) continue;
        tensor->shape[axis] = size;
        *tensor = iop_tensor_nd(NULL, tensor->dtype, tensor->rank, tensor->shape, NULL);
    }
    return resized;
}
