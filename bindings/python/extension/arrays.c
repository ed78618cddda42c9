/* Views of Python's arrays: NumPy's by its array interface, which also carries bf16 and fp8, and others by DLPack. */
#include "extension.h"

/* These layouts are frozen, so they are restated here. */
typedef struct numpy_interface {
    int two;
    int rank;
    char kind;
    int item_size;
    int flags;
    const Py_intptr_t *shape;
    const Py_intptr_t *strides; /* in bytes */
    void *data;
} numpy_interface;
enum { NUMPY_NATIVE_ORDER = 0x200, NUMPY_WRITABLE = 0x400 };

typedef struct dlpack_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t rank;
    uint32_t dtype;
    const int64_t *shape;
    const int64_t *strides;
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_export {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void *deleter;
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_export;

typedef struct dlpack_exchange {
    uint32_t major;
    uint32_t minor;
    void *older;
    void *unused[3];
    int (*view)(void *object, dlpack_tensor *tensor); /* may be NULL */
} dlpack_exchange;
enum { DLPACK_CPU = 1, DLPACK_PINNED = 3, DLPACK_READ_ONLY = 1, DLPACK_COPIED = 2 };

#define OUR_DTYPES "f32, f16, bf16, fp8 (e4m3fn), i8, u8, i32 or i64"

static struct { PyObject *array_struct, *dtype, *type, *name, *exchange, *requires_grad, *is_neg; } names;

bool prepare_arrays(void) {
    return (names.array_struct = PyUnicode_InternFromString("__array_struct__")) &&
           (names.dtype = PyUnicode_InternFromString("dtype")) && (names.type = PyUnicode_InternFromString("type")) &&
           (names.name = PyUnicode_InternFromString("__name__")) &&
           (names.exchange = PyUnicode_InternFromString("__dlpack_c_exchange_api__")) &&
           (names.requires_grad = PyUnicode_InternFromString("requires_grad")) &&
           (names.is_neg = PyUnicode_InternFromString("is_neg"));
}

PyObject *tuple_of(const int64_t *values, int32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) != 0) Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *description_of(const iop_tensor *tensor) {
    if (tensor->dtype == IOP_DTYPE_NONE) Py_RETURN_NONE;
    return Py_BuildValue("Ns", tuple_of(tensor->shape, tensor->rank), iop_dtype_name(tensor->dtype));
}

/* "NAME has ATTRIBUTE found, expected ...", in the words of the array's own library. */
static bool refuse_attribute(const reader *from, PyObject *exception, const char *name, PyObject *array,
                             const char *attribute, const char *expected) {
    PyErr_Clear();
    PyObject *found = PyObject_GetAttrString(array, attribute);
    PyErr_Clear();
    if (!found) return refuse(from, exception, "%s has the wrong %s, expected %s", name, attribute, expected);
    refuse(from, exception, "%s has %s %S, expected %s", name, attribute, found, expected);
    Py_DECREF(found);
    return false;
}

static bool check_rank(const reader *from, const char *name, int32_t rank) {
    return rank <= IOP_MAX_RANK ||
           refuse(from, PyExc_ValueError, "%s has rank %d, expected at most %d", name, rank, IOP_MAX_RANK);
}

static bool refuse_device(const reader *from, const char *name, PyObject *array) {
    return refuse_attribute(from, PyExc_ValueError, name, array, "device", "the CPU");
}

static bool refuse_read_only(const reader *from, const char *name) {
    return refuse(from, PyExc_ValueError, "%s is read-only, but the call writes it", name);
}

/* The types of the ml_dtypes package are known by name alone. */
static int32_t extension_dtype(PyObject *array) {
    PyObject *dtype = PyObject_GetAttr(array, names.dtype);
    PyObject *type = dtype ? PyObject_GetAttr(dtype, names.type) : NULL;
    PyObject *name = type ? PyObject_GetAttr(type, names.name) : NULL;
    int32_t found = IOP_DTYPE_NONE;
    if (name && PyUnicode_Check(name)) {
        if (PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0) found = IOP_BF16;
        if (PyUnicode_CompareWithASCIIString(name, "float8_e4m3fn") == 0) found = IOP_FP8_E4M3;
    }
    Py_XDECREF(name);
    Py_XDECREF(type);
    Py_XDECREF(dtype);
    return found;
}

static int32_t numpy_dtype(PyObject *array, const numpy_interface *view) {
    static const struct {
        char kind;
        int size;
        int32_t dtype;
    } types[] = {{'f', 4, IOP_F32}, {'f', 2, IOP_F16}, {'i', 8, IOP_I64}, {'i', 4, IOP_I32},
                 {'i', 1, IOP_I8},  {'u', 1, IOP_U8},  {'b', 1, IOP_U8}};
    if (!(view->flags & NUMPY_NATIVE_ORDER)) return IOP_DTYPE_NONE;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (types[i].kind == view->kind && types[i].size == view->item_size) return types[i].dtype;
    }
    const int32_t dtype = extension_dtype(array);
    return iop_dtype_size(dtype) == (size_t)view->item_size ? dtype : IOP_DTYPE_NONE;
}

static bool view_numpy(const reader *from, const char *name, PyObject *array, const numpy_interface *view, bool written,
                       iop_tensor *tensor) {
    const int32_t dtype = numpy_dtype(array, view);
    if (dtype == IOP_DTYPE_NONE) return refuse_attribute(from, PyExc_TypeError, name, array, "dtype", OUR_DTYPES);
    if (written && !(view->flags & NUMPY_WRITABLE)) return refuse_read_only(from, name);
    if (!check_rank(from, name, view->rank)) return false;
    *tensor = iop_tensor_1d(view->data, dtype, 1);
    if (view->rank > 0) tensor->rank = view->rank;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] > 1 && view->strides[axis] % view->item_size != 0)
            return refuse_attribute(from, PyExc_ValueError, name, array, "strides", "whole elements");
        tensor->shape[axis] = view->shape[axis];
        tensor->strides[axis] = view->strides[axis] / view->item_size;
    }
    return true;
}

static bool read_numpy(const reader *from, const char *name, PyObject *array, bool written, iop_tensor *tensor) {
    PyObject *capsule = PyObject_GetAttr(array, names.array_struct);
    const numpy_interface *view = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    const bool viewed = view ? view_numpy(from, name, array, view, written, tensor) : refuse_with_cause(from, name);
    Py_XDECREF(capsule);
    return viewed;
}

static bool view_dlpack(const reader *from, const char *name, PyObject *array, const dlpack_tensor *view,
                        iop_tensor *tensor) {
    if (view->device_type != DLPACK_CPU && view->device_type != DLPACK_PINNED) return refuse_device(from, name, array);
    if (!check_rank(from, name, view->rank)) return false;
    return iop_tensor_from_dlpack(view, tensor) == IOP_OK ||
           refuse_attribute(from, PyExc_TypeError, name, array, "dtype", OUR_DTYPES);
}

static PyObject *export_dlpack(PyObject *method) {
    PyObject *none = PyTuple_New(0), *options = Py_BuildValue("{s(ii)}", "max_version", 1, 0);
    PyObject *capsule = none && options ? PyObject_Call(method, none, options) : NULL;
    Py_XDECREF(options);
    Py_XDECREF(none);
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return capsule;
    PyErr_Clear();
    return PyObject_CallNoArgs(method); /* a library from before DLPack 1.0 */
}

/* The capsule is not consumed, so its own destructor ends the export. */
static bool read_dlpack(reader *from, const char *name, PyObject *array, bool written, iop_tensor *tensor) {
    PyObject *method = PyObject_GetAttrString(array, "__dlpack__");
    if (!method) return refuse_type(from, name, array, "an array");
    PyObject *capsule = export_dlpack(method);
    Py_DECREF(method);
    if (!capsule) return refuse_with_cause(from, name);
    if (!from->exports) from->exports = PyList_New(0);
    const bool kept = from->exports && PyList_Append(from->exports, capsule) == 0;
    Py_DECREF(capsule);
    if (!kept) return false;

    if (PyCapsule_IsValid(capsule, "dltensor")) {
        if (written) return refuse(from, PyExc_ValueError, "%s may be read-only: its DLPack is too old to say", name);
        return view_dlpack(from, name, array, PyCapsule_GetPointer(capsule, "dltensor"), tensor);
    }
    const dlpack_export *exported = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!exported) return refuse_with_cause(from, name);
    if (exported->major != 1)
        return refuse(from, PyExc_TypeError, "%s has DLPack version %u, expected 1", name, exported->major);
    if (written && exported->flags & (DLPACK_READ_ONLY | DLPACK_COPIED)) return refuse_read_only(from, name);
    return view_dlpack(from, name, array, &exported->tensor, tensor);
}

/* Takes the reference. Gives -1 with an exception. */
static int truth_of(PyObject *result) {
    const int truth = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    return truth;
}

/* What DLPack does not tell about a tensor. */
static bool check_torch_flags(const reader *from, const char *name, PyObject *array, bool written) {
    const int negated = truth_of(PyObject_CallMethodObjArgs(array, names.is_neg, NULL));
    if (negated > 0) return refuse(from, PyExc_ValueError, "%s is negated lazily: call resolve_neg()", name);
    if (negated < 0 || !written) return negated == 0;
    int recorded = truth_of(PyObject_GetAttr(array, names.requires_grad));
    if (recorded > 0) recorded = truth_of(PyObject_CallNoArgs(hooks.grad_enabled));
    if (recorded > 0)
        return refuse(from, PyExc_ValueError, "%s requires grad, but the call writes it: use torch.no_grad()", name);
    return recorded == 0;
}

/* PyTorch's table of C functions views a tensor ten times as fast as __dlpack__, and parameters too. */
static const dlpack_exchange *torch_exchange(void) {
    static const dlpack_exchange *exchange;
    if (exchange) return exchange;
    PyObject *capsule = PyObject_GetAttr(hooks.tensor, names.exchange);
    const dlpack_exchange *found = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    if (found && found->major == 1 && found->view) exchange = found;
    return exchange;
}

/* A view of a fake or freed tensor gives its offset as its address. As NULL, the library refuses it. */
static bool clear_bare_offset(PyObject *array, iop_tensor *tensor) {
    const uint64_t address = (uintptr_t)tensor->data, beyond_any_offset = UINT64_C(1) << 40;
    if (address >= beyond_any_offset) return true;
    PyObject *offset = PyObject_CallMethod(array, "storage_offset", NULL);
    if (offset && PyLong_AsUnsignedLongLong(offset) * iop_dtype_size(tensor->dtype) == address) tensor->data = NULL;
    Py_XDECREF(offset);
    return !PyErr_Occurred();
}

static bool read_torch(reader *from, const char *name, PyObject *array, bool written, iop_tensor *tensor) {
    if (!check_torch_flags(from, name, array, written)) return false;
    const dlpack_exchange *exchange = torch_exchange();
    if (!exchange) return read_dlpack(from, name, array, written, tensor);
    dlpack_tensor view;
    if (exchange->view(array, &view) == 0)
        return view_dlpack(from, name, array, &view, tensor) && clear_bare_offset(array, tensor);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const int on_host = truth_of(PyObject_GetAttrString(array, "is_cpu"));
    PyErr_Restore(type, value, traceback);
    return on_host ? refuse_with_cause(from, name) : refuse_device(from, name, array);
}

static bool is_instance(PyObject *object, PyObject *type) {
    return type && PyObject_TypeCheck(object, (PyTypeObject *)type);
}

PyObject *allocate_like(PyObject *like, const iop_tensor *described) {
    return PyObject_CallFunction(is_instance(like, hooks.tensor) ? hooks.new_tensor : hooks.new_ndarray, "Ns",
                                 tuple_of(described->shape, described->rank), iop_dtype_name(described->dtype));
}

bool read_array(reader *from, const char *name, PyObject *object, bool written, iop_tensor *tensor) {
    if (object == Py_None) {
        *tensor = (iop_tensor){0};
        return true;
    }
    if (is_instance(object, hooks.tensor)) return read_torch(from, name, object, written, tensor);
    if (is_instance(object, hooks.ndarray)) return read_numpy(from, name, object, written, tensor);
    return read_dlpack(from, name, object, written, tensor);
}
