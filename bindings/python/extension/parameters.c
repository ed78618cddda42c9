/* Arguments that are not arrays. The library checks their values; this file checks their types. */
#include "extension.h"

static bool read_integer(const reader *from, const char *name, PyObject *object, int64_t *value) {
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) return refuse(from, PyExc_ValueError, "%s does not fit in 64 bits", name);
    return *value != -1 || !PyErr_Occurred() || refuse_type(from, name, object, "an int");
}

bool read_integers(const reader *from, const char *name, PyObject *object, int32_t count, int64_t *values) {
    if (count == 1) return read_integer(from, name, object, values);
    const Py_ssize_t length = PySequence_Check(object) ? PySequence_Size(object) : -1;
    if (length < 0) return refuse_type(from, name, object, "a sequence of ints");
    if (length != count) return refuse(from, PyExc_ValueError, "%s has length %zd, expected %d", name, length, count);
    for (int32_t i = 0; i < count; i++) {
        PyObject *item = PySequence_GetItem(object, i);
        const bool read = item && read_integer(from, name, item, &values[i]);
        Py_XDECREF(item);
        if (!read) return false;
    }
    return true;
}

static bool read_float(const reader *from, const char *name, PyObject *object, double *value) {
    *value = PyFloat_AsDouble(object);
    if (*value != -1 || !PyErr_Occurred()) return true;
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return refuse_type(from, name, object, "a float");
    PyErr_Clear();
    return refuse(from, PyExc_ValueError, "%s does not fit in a float", name);
}

/* Not by truth, which would turn "false" on. NumPy's bool and the ints 0 and 1 equal one of the two. */
bool read_flag(const reader *from, const char *name, PyObject *object, int32_t *value) {
    *value = object != Py_False && PyObject_RichCompareBool(object, Py_True, Py_EQ) == 1;
    if (*value || (!PyErr_Occurred() && PyObject_RichCompareBool(object, Py_False, Py_EQ) == 1)) return true;
    return refuse_type(from, name, object, "a bool");
}

bool read_text(const reader *from, const char *name, PyObject *object, const char **text) {
    if (object == Py_None) return true;
    return PyArg_Parse(object, "s", text) || refuse_type(from, name, object, "a str without NUL");
}

static bool refuse_choice(const reader *from, const iop_arg *arg, PyObject *object) {
    char choices[256] = "";
    size_t used = 0;
    for (int32_t i = 0; i < arg->count && used < sizeof choices; i++) {
        const char *joint = i == 0 ? "" : i + 1 < arg->count ? ", " : " or ";
        used += (size_t)snprintf(choices + used, sizeof choices - used, "%s'%s'", joint, arg->choices[i]);
    }
    if (!PyUnicode_Check(object)) return refuse_type(from, arg->name, object, choices);
    return refuse(from, PyExc_ValueError, "%s is %.60R, expected %s", arg->name, object, choices);
}

static bool find_choice(const iop_arg *arg, PyObject *name, int32_t *value) {
    for (*value = 0; PyUnicode_Check(name) && *value < arg->count; ++*value) {
        if (PyUnicode_CompareWithASCIIString(name, arg->choices[*value]) == 0) return true;
    }
    return false;
}

bool read_choice(const reader *from, const iop_arg *arg, PyObject *object, int32_t *value) {
    if (find_choice(arg, object, value)) return true;
    if (strcmp(arg->name, "out_dtype") != 0) return refuse_choice(from, arg, object);
    PyObject *name = PyObject_CallFunctionObjArgs(hooks.dtype_name, object, NULL);
    const bool found =
        name && (find_choice(arg, name, value) || refuse_choice(from, arg, name == Py_None ? object : name));
    Py_XDECREF(name);
    return found;
}

bool read_parameter(const reader *from, const iop_arg *arg, PyObject *object, void *field) {
    iop_optional_int *optional_int = field;
    iop_optional_float *optional_float = field;
    switch (arg->kind) {
    case IOP_ARG_INT: return read_integers(from, arg->name, object, arg->count, field);
    case IOP_ARG_FLOAT: return read_float(from, arg->name, object, field);
    case IOP_ARG_FLAG: return read_flag(from, arg->name, object, field);
    case IOP_ARG_ENUM: return read_choice(from, arg, object, field);
    case IOP_ARG_OPTIONAL_INT:
        optional_int->given = 1;
        return read_integer(from, arg->name, object, &optional_int->value);
    case IOP_ARG_OPTIONAL_FLOAT:
        optional_float->given = 1;
        return read_float(from, arg->name, object, &optional_float->value);
    default: return refuse(from, PyExc_NotImplementedError, "%s is of a kind that Python cannot pass", arg->name);
    }
}
