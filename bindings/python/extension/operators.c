/* One Python function for each operator, driven by its table of arguments.
 *
 * The arrays that every call reads may be passed by position, and all arguments by name. write_stubs.py derives the
 * stubs from the same tables. */
#include "extension.h"

#define MAX_ARGUMENTS 64
#define MAX_ARGS_SIZE 8192
#define CONTEXT MAX_ARGUMENTS /* the place of `context`, after the operator's own arguments */

/* The state of a function's own module object, which is the `self` of its calls. */
typedef struct signature {
    PyMethodDef method;
    const iop_operator *op;
    PyObject *places; /* of the arguments, by name */
    PyObject *doc;
    const iop_arg *args[MAX_ARGUMENTS];
    int32_t positional[MAX_ARGUMENTS];
    int32_t count;
    int32_t positional_count;
    bool has_required_output;
} signature;

typedef struct call {
    const signature *of;
    reader reader;
    PyObject *given[MAX_ARGUMENTS + 1]; /* NULL if absent */
    uint64_t wanted;                    /* outputs to allocate, by place */
    uint64_t allocated;                 /* places whose reference is ours */
    _Alignas(iop_tensor) char args[MAX_ARGS_SIZE];
} call;

static bool is_array(const iop_arg *arg) {
    return arg->kind == IOP_ARG_TENSOR || arg->kind == IOP_ARG_WEIGHT;
}

static bool is_output(const iop_arg *arg) {
    return !(arg->flags & IOP_ARG_READ);
}

static bool is_required(const iop_arg *arg) {
    return !(arg->flags & IOP_ARG_OPTIONAL);
}

static uint64_t bit(int32_t place) {
    return UINT64_C(1) << place;
}

static iop_tensor *tensor_at(call *c, int32_t place) {
    return (iop_tensor *)(c->args + c->of->args[place]->offset);
}

static bool place_arguments(call *c, PyObject *const *values, Py_ssize_t positional, PyObject *keywords) {
    if (positional > c->of->positional_count)
        return refuse(&c->reader, PyExc_TypeError, "%zd arguments are given by position, expected at most %d",
                      positional, c->of->positional_count);
    for (Py_ssize_t i = 0; i < positional; i++)
        c->given[c->of->positional[i]] = values[i];
    const Py_ssize_t named = keywords ? PyTuple_Size(keywords) : 0;
    for (Py_ssize_t i = 0; i < named; i++) {
        PyObject *name = PyTuple_GetItem(keywords, i), *place = PyDict_GetItem(c->of->places, name);
        if (!place) return refuse(&c->reader, PyExc_TypeError, "there is no argument named %U", name);
        PyObject **given = &c->given[PyLong_AsLong(place)];
        if (*given) return refuse(&c->reader, PyExc_TypeError, "%U is given twice", name);
        *given = values[positional + i];
    }
    return true;
}

static bool read_tensor(call *c, int32_t place) {
    const iop_arg *arg = c->of->args[place];
    iop_tensor *tensor = tensor_at(c, place);
    const iop_tensor *handle = arg->kind == IOP_ARG_WEIGHT ? handle_of(c->given[place]) : NULL;
    if (handle) {
        *tensor = *handle;
        return true;
    }
    const bool written = arg->flags & IOP_ARG_WRITTEN, if_per_row = arg->flags & IOP_ARG_ROW_SCALES;
    if (!read_array(&c->reader, arg->name, c->given[place], written && !if_per_row, tensor)) return false;
    return !if_per_row || tensor->rank == 1 || read_array(&c->reader, arg->name, c->given[place], written, tensor);
}

static bool read_argument(call *c, int32_t place) {
    const iop_arg *arg = c->of->args[place];
    PyObject **given = &c->given[place];
    const bool asked_for = is_output(arg) && *given == Py_True;
    if (*given == Py_None || (is_output(arg) && !is_required(arg) && *given == Py_False) || asked_for) *given = NULL;
    if (*given)
        return is_array(arg) ? read_tensor(c, place) : read_parameter(&c->reader, arg, *given, c->args + arg->offset);
    if (!is_output(arg))
        return !is_required(arg) ||
               refuse(&c->reader, PyExc_TypeError, "%s is absent, expected an array %s", arg->name, arg->shape);
    if (asked_for || is_required(arg) || !c->of->has_required_output) c->wanted |= bit(place);
    return true;
}

/* The array whose library the outputs belong to: the first that every call has, or else the first given. */
static PyObject *main_input(const call *c) {
    PyObject *first = NULL;
    for (int32_t place = 0; place < c->of->count; place++) {
        if (c->of->args[place]->kind != IOP_ARG_TENSOR || !c->given[place]) continue;
        if (is_required(c->of->args[place])) return c->given[place];
        if (!first) first = c->given[place];
    }
    return first;
}

static bool allocate_output(call *c, int32_t place, PyObject *like) {
    c->given[place] = allocate_like(like, tensor_at(c, place));
    if (!c->given[place]) return false;
    c->allocated |= bit(place);
    return read_tensor(c, place);
}

static bool allocate_outputs(call *c, iop_context *ctx) {
    if (!succeeded(iop_operator_describe_outputs(ctx, c->of->op, c->args))) return false;
    PyObject *like = main_input(c);
    for (int32_t place = 0; place < c->of->count; place++) {
        if (!is_output(c->of->args[place]) || c->given[place]) continue;
        if (!(c->wanted & bit(place)) || tensor_at(c, place)->dtype == IOP_DTYPE_NONE)
            *tensor_at(c, place) = (iop_tensor){0};
        else if (!allocate_output(c, place, like))
            return false;
    }
    return true;
}

/* None, the one output, or a tuple. Where the inputs decide which outputs there are, a dict of them by name. */
static PyObject *collect_outputs(const call *c) {
    int32_t places[MAX_ARGUMENTS], count = 0;
    for (int32_t place = 0; place < c->of->count; place++) {
        if (c->given[place] && is_output(c->of->args[place])) places[count++] = place;
    }
    if (count == 0) Py_RETURN_NONE;
    const bool by_name = !c->of->has_required_output;
    if (count == 1 && !by_name) return Py_NewRef(c->given[places[0]]);
    PyObject *outputs = by_name ? PyDict_New() : PyTuple_New(count);
    for (int32_t i = 0; outputs && i < count; i++) {
        PyObject *output = c->given[places[i]];
        if ((by_name ? PyDict_SetItemString(outputs, c->of->args[places[i]]->name, output)
                     : PyTuple_SetItem(outputs, i, Py_NewRef(output))) != 0)
            Py_CLEAR(outputs);
    }
    return outputs;
}

static PyObject *run(call *c, iop_context *ctx) {
    const iop_operator *op = c->of->op;
    memset(c->args, 0, op->args_size);
    memcpy(c->args, &op->args_size, sizeof op->args_size);
    for (int32_t place = 0; place < c->of->count; place++) {
        if (!read_argument(c, place)) return NULL;
    }
    if (c->wanted && !allocate_outputs(c, ctx)) return NULL;
    return UNLOCKED(iop_operator_run(ctx, op, c->args, NULL)) ? collect_outputs(c) : NULL;
}

static PyObject *call_operator(PyObject *self, PyObject *const *values, Py_ssize_t positional, PyObject *keywords) {
    call c; /* not zeroed as a whole: most of `args` is unused */
    c.of = PyModule_GetState(self);
    c.reader = (reader){.function = c.of->op->name};
    c.wanted = c.allocated = 0;
    memset(c.given, 0, sizeof c.given);
    if (!place_arguments(&c, values, positional, keywords)) return NULL;
    context_object *context = read_context(&c.reader, c.given[CONTEXT]);
    if (!context) return NULL;
    PyObject *result = run(&c, context->ctx);
    for (; c.allocated; c.allocated &= c.allocated - 1)
        Py_DECREF(c.given[__builtin_ctzll(c.allocated)]);
    Py_XDECREF(c.reader.exports);
    Py_DECREF(context);
    return result;
}

static bool name_place(signature *s, const char *name, int32_t place) {
    PyObject *key = PyUnicode_InternFromString(name), *value = PyLong_FromLong(place);
    const bool named = key && value && PyDict_SetItem(s->places, key, value) == 0;
    Py_XDECREF(value);
    Py_XDECREF(key);
    return named;
}

static bool fill_signature(signature *s, const iop_operator *op, PyObject *doc) {
    if (op->args_size > MAX_ARGS_SIZE || iop_operator_arg_at(op, MAX_ARGUMENTS))
        return refuse(&(reader){.function = op->name}, PyExc_ImportError, "too many arguments for this binding");
    s->op = op;
    s->doc = Py_NewRef(doc);
    s->places = PyDict_New();
    s->method = (PyMethodDef){op->name, AS_METHOD(call_operator), METH_FASTCALL | METH_KEYWORDS,
                              PyUnicode_AsUTF8AndSize(doc, NULL)};
    if (!s->places || !s->method.ml_doc) return false;
    for (const iop_arg *arg; (arg = iop_operator_arg_at(op, s->count)); s->count++) {
        s->args[s->count] = arg;
        if (is_required(arg) && is_output(arg)) s->has_required_output = true;
        if (is_required(arg) && !is_output(arg)) s->positional[s->positional_count++] = s->count;
        if (!name_place(s, arg->name, s->count)) return false;
    }
    return name_place(s, "context", CONTEXT);
}

static void release_signature(void *module) {
    signature *s = PyModule_GetState(module);
    Py_CLEAR(s->places);
    Py_CLEAR(s->doc);
}

/* A function whose `self` is a module prints and pickles as a plain function. */
static PyObject *make_function(PyObject *module, PyObject *arguments) {
    (void)module;
    static PyModuleDef holder = {PyModuleDef_HEAD_INIT, .m_name = "inferop", .m_size = sizeof(signature),
                                 .m_free = release_signature};
    const char *name;
    PyObject *doc;
    if (!PyArg_ParseTuple(arguments, "sU", &name, &doc)) return NULL;
    const iop_operator *op = iop_operator_find(name);
    if (!op) return PyErr_Format(PyExc_LookupError, "there is no operator named %s", name);
    PyObject *self = PyModule_Create(&holder);
    if (!self) return NULL;
    signature *s = PyModule_GetState(self);
    PyObject *package = fill_signature(s, op, doc) ? PyModule_GetNameObject(self) : NULL;
    PyObject *function = package ? PyCFunction_NewEx(&s->method, self, package) : NULL;
    Py_XDECREF(package);
    Py_DECREF(self);
    return function;
}

bool add_operators(PyObject *module) {
    static PyMethodDef functions[] = {{"make_function", make_function, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
