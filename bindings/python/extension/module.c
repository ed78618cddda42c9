/* inferop._core: the module, and what only reports on the library. */
#include "extension.h"

/* Takes the item's reference. */
static void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) != 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *list_choices(const iop_arg *arg) {
    PyObject *choices = PyList_New(0);
    for (int32_t i = 0; choices && arg->choices && i < arg->count; i++)
        append(&choices, PyUnicode_FromString(arg->choices[i]));
    return choices;
}

static PyObject *list_arguments(const iop_operator *op) {
    PyObject *rows = PyList_New(0);
    const iop_arg *arg;
    for (int32_t i = 0; rows && (arg = iop_operator_arg_at(op, i)); i++)
        append(&rows,
               Py_BuildValue("siiizN", arg->name, arg->kind, arg->flags, arg->count, arg->shape, list_choices(arg)));
    return rows;
}

static PyObject *list_operators(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *tables = PyList_New(0);
    const iop_operator *op;
    for (int32_t i = 0; tables && (op = iop_operator_at(i)); i++)
        append(&tables, Py_BuildValue("sN", op->name, list_arguments(op)));
    return tables;
}

static PyObject *last_kernel(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyUnicode_FromString(iop_last_kernel());
}

static PyObject *describe_array(PyObject *module, PyObject *arguments) {
    (void)module;
    reader from = {0};
    const char *name;
    PyObject *array;
    iop_tensor tensor;
    if (!PyArg_ParseTuple(arguments, "ssO", &from.function, &name, &array)) return NULL;
    const bool read =
        array == Py_None ? refuse_type(&from, name, array, "an array") : read_array(&from, name, array, false, &tensor);
    Py_XDECREF(from.exports);
    return read ? description_of(&tensor) : NULL;
}

PyMODINIT_FUNC PyInit__core(void); /* NOLINT(bugprone-reserved-identifier): Python's name for it */

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {{"list_operators", list_operators, METH_NOARGS, NULL},
                                      {"describe_array", describe_array, METH_VARARGS, NULL},
                                      {"last_kernel", last_kernel, METH_NOARGS,
                                       "last_kernel()\n--\n\nThe kernel that this thread's latest operator call ran."},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "inferop._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(PyModule_AddStringConstant(module, "version", iop_version()) == 0 && prepare_arrays() &&
                    add_hooks(module) && add_contexts(module) && add_operators(module) && add_weights(module) &&
                    add_layers(module) && add_quantizers(module) && add_rope_tables(module)))
        Py_CLEAR(module);
    return module;
}
