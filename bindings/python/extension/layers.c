/* A linear layer for accelerate(). Between two products the interpreter runs from cold caches, where a reshape and a
 * view take as long as a small product, so the leading axes are folded here. */
#include "extension.h"

/* [..., N] as [rows, N], if its rows are evenly spaced. */
static bool fold_rows(iop_tensor *tensor) {
    const int32_t last = tensor->rank - 1;
    bool empty = false;
    for (int32_t axis = 0; axis < last; axis++)
        empty |= tensor->shape[axis] == 0;
    int64_t rows = 1, stride = tensor->shape[last];
    if (tensor->shape[last] > 1 && tensor->strides[last] != 1) return false;
    for (int32_t axis = last - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] > 1 && rows == 1) stride = tensor->strides[axis];
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != rows * stride && !empty) return false;
        rows *= tensor->shape[axis];
    }
    *tensor = iop_tensor_nd(tensor->data, tensor->dtype, 2, (const int64_t[]){rows, tensor->shape[last]},
                            (const int64_t[]){stride, 1});
    return true;
}

static PyObject *multiply(reader *from, iop_context *ctx, PyObject *x, iop_linear_args *args) {
    iop_tensor described = args->x;
    if (!fold_rows(&args->x)) Py_RETURN_NONE;
    described.shape[described.rank - 1] = args->weight.shape[0];
    PyObject *out = allocate_like(x, &described);
    if (out && read_array(from, "out", out, true, &described)) {
        args->out = iop_tensor_2d(described.data, described.dtype, args->x.shape[0], args->weight.shape[0]);
        if (UNLOCKED(iop_linear(ctx, args, NULL))) return out;
    }
    Py_XDECREF(out);
    return NULL;
}

/* (x [..., K], handle [N, K], bias, 8-bit activations) gives [..., N], or None if x must be made contiguous first. */
static PyObject *project(PyObject *module, PyObject *arguments) {
    (void)module;
    reader from = {.function = "linear"};
    PyObject *x, *weight, *bias;
    iop_linear_args args = {.struct_size = sizeof args};
    if (!PyArg_ParseTuple(arguments, "OOOp", &x, &weight, &bias, &args.activations)) return NULL;
    if (!handle_of(weight) || x == Py_None) return PyErr_Format(PyExc_TypeError, "expected an array and a Weight");
    args.weight = *handle_of(weight);
    context_object *context = read_context(&from, context_of(weight));
    if (!context) return NULL;
    const bool read = read_array(&from, "x", x, false, &args.x) && read_array(&from, "bias", bias, false, &args.bias);
    PyObject *out = read ? multiply(&from, context->ctx, x, &args) : NULL;
    Py_XDECREF(from.exports);
    Py_DECREF(context);
    return out;
}

bool add_layers(PyObject *module) {
    static PyMethodDef functions[] = {{"project", project, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
