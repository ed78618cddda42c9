/* quantize.h's functions, on arrays that _weights.py allocates. */
#include "extension.h"

/* Ends a call that may have failed before it had a context. */
static PyObject *finish(reader *from, context_object *context, bool done) {
    Py_XDECREF((PyObject *)context);
    Py_XDECREF(from->exports);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *describe_quantized(PyObject *module, PyObject *arguments) {
    (void)module;
    reader from = {.function = "quantize"};
    PyObject *values, *format, *block;
    iop_weight_part part = {.struct_size = sizeof part};
    iop_quantize_args args = {.struct_size = sizeof args};
    const bool described = PyArg_ParseTuple(arguments, "OOO", &values, &format, &block) &&
                           read_array(&from, "values", values, false, &args.values) &&
                           read_format(&from, format, block, &args.format, args.scale_block) &&
                           succeeded(iop_quantize_describe(&args, &part));
    Py_XDECREF(from.exports);
    return described ? Py_BuildValue("NN", description_of(&part.weight), description_of(&part.scale)) : NULL;
}

static PyObject *quantize(PyObject *module, PyObject *arguments) {
    (void)module;
    reader from = {.function = "quantize"};
    PyObject *values, *arrays, *format, *block, *chosen;
    if (!PyArg_ParseTuple(arguments, "OOOOO", &values, &arrays, &format, &block, &chosen)) return NULL;
    iop_weight_part part;
    iop_quantize_args args = {.struct_size = sizeof args, .part = &part};
    context_object *context = read_context(&from, chosen);
    return finish(&from, context,
                  context && read_array(&from, "values", values, false, &args.values) &&
                      read_part(&from, "part", arrays, true, &part) &&
                      read_format(&from, format, block, &args.format, args.scale_block) &&
                      UNLOCKED(iop_quantize(context->ctx, &args, NULL)));
}

static PyObject *dequantize(PyObject *module, PyObject *arguments) {
    (void)module;
    reader from = {.function = "dequantize"};
    PyObject *arrays, *format, *block, *out, *transposed, *chosen;
    if (!PyArg_ParseTuple(arguments, "OOOOOO", &arrays, &format, &block, &out, &transposed, &chosen)) return NULL;
    iop_weight_part part;
    iop_dequantize_args args = {.struct_size = sizeof args, .part = &part};
    context_object *context = read_context(&from, chosen);
    return finish(&from, context,
                  context && read_part(&from, "part", arrays, false, &part) &&
                      read_format(&from, format, block, &args.format, args.scale_block) &&
                      read_array(&from, "out", out, true, &args.out) &&
                      read_flag(&from, "transposed", transposed, &args.transposed) &&
                      UNLOCKED(iop_dequantize(context->ctx, &args, NULL)));
}

static PyObject *import_int4(PyObject *module, PyObject *arguments) {
    (void)module;
    reader from = {.function = "import_int4"};
    iop_weight_part part;
    iop_import_int4_args args = {.struct_size = sizeof args, .part = &part};
    PyObject *codes, *scales, *zeros, *groups, *order, *arrays, *group_size, *chosen;
    if (!PyArg_ParseTuple(arguments, "OOOOOOOiO", &codes, &scales, &zeros, &groups, &order, &arrays, &group_size,
                          &args.layout, &chosen))
        return NULL;
    context_object *context = read_context(&from, chosen);
    return finish(&from, context,
                  context && read_array(&from, "codes", codes, false, &args.codes) &&
                      read_array(&from, "scales", scales, false, &args.scales) &&
                      read_array(&from, "zeros", zeros, false, &args.zeros) &&
                      read_array(&from, "column_groups", groups, false, &args.column_groups) &&
                      read_array(&from, "column_order", order, true, &args.column_order) &&
                      read_part(&from, "part", arrays, true, &part) &&
                      read_integers(&from, "group_size", group_size, 1, &args.group_size) &&
                      UNLOCKED(iop_import_int4(context->ctx, &args, NULL)));
}

bool add_quantizers(PyObject *module) {
    static PyMethodDef functions[] = {{"describe_quantized", describe_quantized, METH_VARARGS, NULL},
                                      {"quantize", quantize, METH_VARARGS, NULL},
                                      {"dequantize", dequantize, METH_VARARGS, NULL},
                                      {"import_int4", import_int4, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
