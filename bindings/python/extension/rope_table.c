/* Rotary tables. Python gets a copy of the values, so that no array depends on a context. */
#include "extension.h"

static PyObject *export_table(const iop_rope_table *table) {
    const iop_tensor *values = &table->cos_sin_table;
    const Py_ssize_t bytes = values->shape[0] * values->shape[1] * (Py_ssize_t)sizeof(float);
    return Py_BuildValue("NNNNdd", PyByteArray_FromStringAndSize(values->data, bytes), tuple_of(values->shape, 2),
                         tuple_of(table->mrope_section, 3), PyBool_FromLong(table->mrope_interleaved), table->amplitude,
                         table->attention_scale_factor);
}

static PyObject *create_table(PyObject *module, PyObject *arguments) {
    (void)module;
    const reader from = {.function = "rope_table"};
    PyObject *json, *layer_type, *head_size, *max_positions;
    iop_rope_config config = {.struct_size = sizeof config};
    if (!PyArg_ParseTuple(arguments, "OOOO", &json, &layer_type, &head_size, &max_positions) ||
        !read_text(&from, "config", json, &config.json) ||
        !read_text(&from, "layer_type", layer_type, &config.layer_type) ||
        !read_integers(&from, "head_size", head_size, 1, &config.head_size) ||
        (max_positions != Py_None && !read_integers(&from, "max_positions", max_positions, 1, &config.max_positions)))
        return NULL;
    context_object *context = read_context(&from, NULL);
    if (!context) return NULL;
    iop_rope_table table = {.struct_size = sizeof table};
    PyObject *result = UNLOCKED(iop_rope_table_create(context->ctx, &config, &table)) ? export_table(&table) : NULL;
    iop_rope_table_release(context->ctx, &table);
    Py_DECREF(context);
    return result;
}

bool add_rope_tables(PyObject *module) {
    static PyMethodDef functions[] = {{"rope_table", create_table, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
