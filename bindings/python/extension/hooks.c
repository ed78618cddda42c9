#include "extension.h"

python_hooks hooks;

/* The first of them is a type. */
static PyObject *keep(PyObject *arguments, PyObject **const *places, Py_ssize_t count) {
    if (PyTuple_Size(arguments) != count || !PyType_Check(PyTuple_GetItem(arguments, 0)))
        return PyErr_Format(PyExc_TypeError, "expected a type and %zd functions", count - 1);
    for (Py_ssize_t i = 0; i < count; i++)
        *places[i] = Py_NewRef(PyTuple_GetItem(arguments, i));
    Py_RETURN_NONE;
}

static PyObject *use_numpy(PyObject *module, PyObject *arguments) {
    (void)module;
    return keep(arguments, (PyObject * *[]){&hooks.ndarray, &hooks.new_ndarray, &hooks.dtype_name}, 3);
}

static PyObject *use_torch(PyObject *module, PyObject *arguments) {
    (void)module;
    return keep(arguments, (PyObject * *[]){&hooks.tensor, &hooks.new_tensor, &hooks.grad_enabled, &hooks.thread_count},
                4);
}

bool add_hooks(PyObject *module) {
    static PyMethodDef functions[] = {
        {"use_numpy", use_numpy, METH_VARARGS, NULL}, {"use_torch", use_torch, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
