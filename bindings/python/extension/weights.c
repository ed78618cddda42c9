/* Handle, the base of inferop.Weight: it owns a handle of iop_pack. */
#include "extension.h"

typedef struct handle_object {
    PyObject base;
    iop_tensor handle;
    context_object *context;
    PyObject *borrowed; /* the parts and their exports, if the handle refers to them */
    size_t bytes;
} handle_object;

static PyObject *handle_type;

const iop_tensor *handle_of(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)handle_type) ? &((handle_object *)object)->handle : NULL;
}

PyObject *context_of(PyObject *handle) {
    return (PyObject *)((handle_object *)handle)->context;
}

static bool read_member(reader *from, const char *part, const char *member, PyObject *object, bool written,
                        iop_tensor *tensor) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s.%s", part, member);
    return read_array(from, name, object, written, tensor);
}

bool read_part(reader *from, const char *name, PyObject *object, bool written, iop_weight_part *part) {
    PyObject *weight, *scale, *zero, *origin;
    part->struct_size = sizeof *part;
    return PyArg_ParseTuple(object, "OOOO", &weight, &scale, &zero, &origin) &&
           read_member(from, name, "weight", weight, written, &part->weight) &&
           read_member(from, name, "scale", scale, written, &part->scale) &&
           read_member(from, name, "zero", zero, written, &part->zero) &&
           read_integers(from, "scale_origin", origin, 2, part->scale_origin);
}

bool read_format(const reader *from, PyObject *format, PyObject *block, int32_t *value, int64_t scale_block[2]) {
    return read_choice(from, iop_operator_arg_find(iop_operator_find("linear"), "format"), format, value) &&
           (block == Py_None || read_integers(from, "scale_block", block, 2, scale_block));
}

static bool pack_parts(handle_object *self, reader *from, PyObject *objects, iop_weight_part *parts,
                       iop_pack_args *args) {
    for (Py_ssize_t i = 0; i < args->part_count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "parts[%zd]", i);
        if (!read_part(from, name, PyTuple_GetItem(objects, i), false, &parts[i])) return false;
        /* iop_pack would leave such a part to be supplied later. */
        if (!parts[i].weight.data) return refuse(from, PyExc_ValueError, "%s.weight has no data", name);
    }
    args->parts = parts;
    iop_context *ctx = self->context->ctx;
    if (args->borrow) self->borrowed = PyTuple_Pack(2, objects, from->exports ? from->exports : Py_None);
    return (self->borrowed || !args->borrow) && succeeded(iop_pack_query(ctx, args, &self->bytes)) &&
           UNLOCKED(iop_pack(ctx, args, NULL, &self->handle));
}

static bool fill_handle(handle_object *self, PyObject *arguments) {
    reader from = {.function = "pack"};
    PyObject *objects, *format, *block, *stack, *borrow, *context;
    iop_pack_args args = {.struct_size = sizeof args};
    if (!PyArg_ParseTuple(arguments, "O!OOOOO", &PyTuple_Type, &objects, &format, &block, &stack, &borrow, &context) ||
        !read_format(&from, format, block, &args.format, args.scale_block) ||
        !read_integers(&from, "stack", stack, 1, &args.stack) || !read_flag(&from, "borrow", borrow, &args.borrow))
        return false;
    self->context = read_context(&from, context);
    if (!self->context) return false;
    args.part_count = PyTuple_Size(objects);
    iop_weight_part *parts = PyMem_Calloc((size_t)args.part_count, sizeof *parts);
    if (!parts) return refuse(&from, PyExc_MemoryError, "cannot allocate the list of parts");
    const bool packed = pack_parts(self, &from, objects, parts, &args);
    PyMem_Free(parts);
    Py_XDECREF(from.exports);
    return packed;
}

static PyObject *create_handle(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !fill_handle((handle_object *)self, arguments)) Py_CLEAR(self);
    return self;
}

static void destroy_handle(PyObject *object) {
    handle_object *self = (handle_object *)object;
    PyTypeObject *type = Py_TYPE(object);
    if (self->context) iop_weight_release(self->context->ctx, &self->handle);
    Py_XDECREF((PyObject *)self->context);
    Py_XDECREF(self->borrowed);
    (__extension__(freefunc) PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

static PyObject *unpack_into(PyObject *object, PyObject *arguments) {
    handle_object *self = (handle_object *)object;
    reader from = {.function = "unpack"};
    long long index;
    PyObject *arrays;
    iop_weight_part part;
    const bool unpacked = PyArg_ParseTuple(arguments, "LO", &index, &arrays) &&
                          read_part(&from, "part", arrays, true, &part) &&
                          UNLOCKED(iop_unpack(self->context->ctx, &self->handle, index, &part, NULL));
    Py_XDECREF(from.exports);
    return unpacked ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_shape(PyObject *self, void *unused) {
    (void)unused;
    const iop_tensor *handle = &((handle_object *)self)->handle;
    return tuple_of(handle->shape, handle->rank);
}

static PyObject *get_bytes(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromSize_t(((handle_object *)self)->bytes);
}

static PyObject *get_context(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef(context_of(self));
}

bool add_weights(PyObject *module) {
    static PyGetSetDef fields[] = {{"shape", get_shape, NULL, "The shape of the values: [N, K] or [H, N, K].", NULL},
                                   {"nbytes", get_bytes, NULL, "The memory that it owns; 0 if it borrows.", NULL},
                                   {"context", get_context, NULL, "The context that packed it.", NULL},
                                   {0}};
    static PyMethodDef methods[] = {{"_unpack_into", unpack_into, METH_VARARGS, NULL}, {0}};
    PyType_Slot slots[] = {{Py_tp_new, AS_SLOT(create_handle)},
                           {Py_tp_dealloc, AS_SLOT(destroy_handle)},
                           {Py_tp_getset, fields},
                           {Py_tp_methods, methods},
                           {0}};
    handle_type =
        PyType_FromSpec(&(PyType_Spec){"inferop._core.Handle", sizeof(handle_object), 0, Py_TPFLAGS_BASETYPE, slots});
    return PyModule_AddObjectRef(module, "Handle", handle_type) == 0;
}
