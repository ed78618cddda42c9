/* Statuses and wrong arguments as Python's own exceptions. */
#include "extension.h"

static PyObject *exception_for(iop_status status) {
    switch (status) {
    case IOP_ERR_INVALID: return PyExc_ValueError;
    case IOP_ERR_UNSUPPORTED: return PyExc_NotImplementedError;
    case IOP_ERR_NO_MEMORY: return PyExc_MemoryError;
    case IOP_ERR_NOT_FOUND: return PyExc_LookupError;
    default: return PyExc_RuntimeError;
    }
}

bool succeeded(iop_status status) {
    if (status == IOP_OK) return true;
    PyErr_Format(exception_for(status), "%s", iop_last_error()); /* mends a character that was cut in two */
    return false;
}

bool refuse(const reader *from, PyObject *exception, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *cause = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    if (cause) PyErr_Format(exception, "%s: %U", from->function, cause);
    Py_XDECREF(cause);
    return false;
}

bool refuse_type(const reader *from, const char *name, PyObject *found, const char *expected) {
    PyErr_Clear();
    PyObject *type = PyObject_GetAttrString((PyObject *)Py_TYPE(found), "__name__");
    if (type) refuse(from, PyExc_TypeError, "%s has type %S, expected %s", name, type, expected);
    Py_XDECREF(type);
    return false;
}

/* Replaces the exception of another library, which does not know the argument's name and may run to many lines. */
bool refuse_with_cause(const reader *from, const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError)) return false;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value ? value : type);
    PyObject *lines = text ? PyObject_CallMethod(text, "partition", "s", "\n") : NULL;
    if (lines) refuse(from, PyExc_TypeError, "%s cannot be viewed as an array: %S", name, PyTuple_GetItem(lines, 0));
    Py_XDECREF(lines);
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return false;
}
