/* inferop.Context, and the default one. */
#include "extension.h"

static PyObject *context_type;
static PyObject *default_context;

static bool read_threads(const reader *from, PyObject *object, int32_t *threads) {
    int64_t count = 0;
    if (object != Py_None) {
        if (!read_integers(from, "threads", object, 1, &count)) return false;
        if (count < 1 || count > IOP_MAX_THREADS)
            return refuse(from, PyExc_ValueError, "threads is %lld, expected 1 to %d, or None", (long long)count,
                          IOP_MAX_THREADS);
    }
    *threads = (int32_t)count;
    return true;
}

static bool leaves_threads_open(int32_t threads) {
    const char *variable = getenv("IOP_THREADS");
    return threads == 0 && !(variable && *variable);
}

static bool follow_torch(const context_object *context) {
    if (!context->follows_torch || !hooks.thread_count) return true;
    PyObject *result = PyObject_CallNoArgs(hooks.thread_count);
    const long count = result ? PyLong_AsLong(result) : -1;
    Py_XDECREF(result);
    if (count == -1 && PyErr_Occurred()) return false;
    return succeeded(iop_context_set_threads(context->ctx, count < IOP_MAX_THREADS ? (int32_t)count : IOP_MAX_THREADS));
}

static iop_context_info info_of(PyObject *self) {
    iop_context_info info = {.struct_size = sizeof info};
    (void)iop_context_get_info(((context_object *)self)->ctx, &info); /* fails only for NULL */
    return info;
}

static PyObject *create_context(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"backend", "isa", "threads", "batch_invariant", "allow_bf16", NULL};
    const reader from = {.function = "Context"};
    PyObject *backend = Py_None, *isa = Py_None, *threads = Py_None, *invariant = Py_False, *bf16 = Py_False;
    iop_context_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O$OOOO:Context", names, &backend, &isa, &threads,
                                     &invariant, &bf16) ||
        !read_text(&from, "backend", backend, &options.backend) || !read_text(&from, "isa", isa, &options.isa) ||
        !read_threads(&from, threads, &options.threads) ||
        !read_flag(&from, "batch_invariant", invariant, &options.batch_invariant) ||
        !read_flag(&from, "allow_bf16", bf16, &options.allow_bf16))
        return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    context_object *context = (context_object *)self;
    context->follows_torch = leaves_threads_open(options.threads);
    if (succeeded(iop_context_create(&options, &context->ctx))) {
        if (info_of(self).device_kind == IOP_DEVICE_HOST) return self;
        refuse(&from, PyExc_NotImplementedError, "backend %s runs on a device, and Python passes only host memory",
               info_of(self).backend);
    }
    Py_DECREF(self);
    return NULL;
}

static void destroy_context(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    iop_context_destroy(((context_object *)self)->ctx);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *get_text(PyObject *self, void *offset) {
    const iop_context_info info = info_of(self);
    return PyUnicode_FromString(*(const char *const *)((const char *)&info + (size_t)offset));
}

static PyObject *get_flag(PyObject *self, void *offset) {
    const iop_context_info info = info_of(self);
    return PyBool_FromLong(*(const int32_t *)((const char *)&info + (size_t)offset));
}

static PyObject *get_threads(PyObject *self, void *unused) {
    (void)unused;
    return follow_torch((context_object *)self) ? PyLong_FromLong(info_of(self).threads) : NULL;
}

static int set_threads(PyObject *self, PyObject *value, void *unused) {
    (void)unused;
    context_object *context = (context_object *)self;
    int32_t threads = 0;
    if (!read_threads(&(reader){.function = "Context"}, value ? value : Py_None, &threads) ||
        !succeeded(iop_context_set_threads(context->ctx, threads)))
        return -1;
    context->follows_torch = leaves_threads_open(threads);
    return 0;
}

static PyObject *describe_context(PyObject *self) {
    if (!follow_torch((context_object *)self)) return NULL;
    const iop_context_info info = info_of(self);
    return PyUnicode_FromFormat("Context('%s', isa='%s', threads=%d%s%s)", info.backend, info.isa, info.threads,
                                info.batch_invariant ? ", batch_invariant=True" : "",
                                info.allow_bf16 ? ", allow_bf16=True" : "");
}

/* A copy of a model shares its context. */
static PyObject *share_context(PyObject *self, PyObject *memo) {
    (void)memo;
    return Py_NewRef(self);
}

static bool check_context(const reader *from, PyObject *object) {
    return (PyObject *)Py_TYPE(object) == context_type || refuse_type(from, "context", object, "a Context");
}

context_object *read_context(const reader *from, PyObject *object) {
    if (!object || object == Py_None) {
        if (!default_context) default_context = PyObject_CallNoArgs(context_type);
        object = default_context;
    }
    if (!object || !check_context(from, object)) return NULL;
    context_object *context = (context_object *)Py_NewRef(object);
    if (follow_torch(context)) return context;
    Py_DECREF(object);
    return NULL;
}

static PyObject *get_default(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return (PyObject *)read_context(&(reader){.function = "default_context"}, NULL);
}

static PyObject *set_default(PyObject *module, PyObject *context) {
    (void)module;
    if (!check_context(&(reader){.function = "set_default_context"}, context)) return NULL;
    PyObject *previous = default_context;
    default_context = Py_NewRef(context);
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

#define FIELD(name, getter)                                                                                            \
    { #name, (getter), NULL, NULL, (void *)offsetof(iop_context_info, name) }

bool add_contexts(PyObject *module) {
    static PyGetSetDef fields[] = {
        FIELD(backend, get_text),
        FIELD(isa, get_text),
        FIELD(device_name, get_text),
        FIELD(batch_invariant, get_flag),
        FIELD(allow_bf16, get_flag),
        {"threads", get_threads, set_threads, "The thread count. Assign None to restore the default.", NULL},
        {0}};
    static PyMethodDef methods[] = {{"__deepcopy__", share_context, METH_O, NULL}, {0}};
    PyType_Slot slots[] = {
        {Py_tp_new, AS_SLOT(create_context)},
        {Py_tp_dealloc, AS_SLOT(destroy_context)},
        {Py_tp_repr, AS_SLOT(describe_context)},
        {Py_tp_getset, fields},
        {Py_tp_methods, methods},
        {Py_tp_doc, "Context(backend=None, *, isa=None, threads=None, batch_invariant=False, allow_bf16=False)\n--\n\n"
                    "A backend and its options. Without `threads` or IOP_THREADS, it follows PyTorch's thread count."},
        {0}};
    static PyMethodDef functions[] = {
        {"default_context", get_default, METH_NOARGS,
         "default_context()\n--\n\nThe context of calls that name none. Its first use creates it."},
        {"set_default_context", set_default, METH_O,
         "set_default_context(context, /)\n--\n\nReplaces the default context, for all threads."},
        {0}};
    context_type =
        PyType_FromSpec(&(PyType_Spec){"inferop.Context", sizeof(context_object), 0, Py_TPFLAGS_DEFAULT, slots});
    return PyModule_AddObjectRef(module, "Context", context_type) == 0 && PyModule_AddFunctions(module, functions) == 0;
}
