/* What the files of inferop._core share. A function that returns false or NULL has set a Python exception.
 *
 * The module uses Python's stable ABI, and no header of NumPy or PyTorch, so one build serves all their versions. */
#ifndef IOP_PYTHON_EXTENSION_H
#define IOP_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <inferop/inferop.h>
#include <stdbool.h>

/* Python's tables hold functions of every signature as one type. */
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define AS_SLOT(function) (__extension__(void *)(function))

/* Evaluates to the success of a call of the library, which runs without the GIL. */
#define UNLOCKED(call)                                                                                                 \
    __extension__({                                                                                                    \
        PyThreadState *thread = PyEval_SaveThread();                                                                   \
        const iop_status unlocked_status = (call);                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
        succeeded(unlocked_status);                                                                                    \
    })

/* Reads the arguments of one call. */
typedef struct reader {
    const char *function;
    PyObject *exports; /* a list of what keeps the arrays' memory valid, or NULL; release it after the call */
} reader;

/* errors.c */
bool succeeded(iop_status status);
bool refuse(const reader *from, PyObject *exception, const char *format, ...);
bool refuse_type(const reader *from, const char *name, PyObject *found, const char *expected);
bool refuse_with_cause(const reader *from, const char *name);

/* hooks.c: what the package's Python half lends this one. */
typedef struct python_hooks {
    PyObject *ndarray;     /* the type */
    PyObject *new_ndarray; /* (shape, dtype name) -> array */
    PyObject *dtype_name;  /* (a dtype of NumPy or PyTorch) -> our name, or None */
    PyObject *tensor;      /* torch.Tensor; this and the rest are NULL until PyTorch is imported */
    PyObject *new_tensor;
    PyObject *grad_enabled; /* () -> bool */
    PyObject *thread_count; /* () -> int */
} python_hooks;
extern python_hooks hooks;
bool add_hooks(PyObject *module);

/* arrays.c. None gives an absent tensor. */
bool prepare_arrays(void);
bool read_array(reader *from, const char *name, PyObject *object, bool written, iop_tensor *tensor);
/* A dense array of this shape and type, of the same library as `like` if that is known, else of NumPy. */
PyObject *allocate_like(PyObject *like, const iop_tensor *described);
PyObject *tuple_of(const int64_t *values, int32_t count);
/* (shape, dtype name), or None for an absent tensor. */
PyObject *description_of(const iop_tensor *tensor);

/* parameters.c */
bool read_integers(const reader *from, const char *name, PyObject *object, int32_t count, int64_t *values);
bool read_choice(const reader *from, const iop_arg *arg, PyObject *object, int32_t *value);
bool read_parameter(const reader *from, const iop_arg *arg, PyObject *object, void *field);
bool read_flag(const reader *from, const char *name, PyObject *object, int32_t *value);
bool read_text(const reader *from, const char *name, PyObject *object, const char **text); /* None leaves it alone */

/* context.c */
typedef struct context_object {
    PyObject base;
    iop_context *ctx;
    bool follows_torch;
} context_object;
bool add_contexts(PyObject *module);
/* A new reference to the context, or for NULL and None to the default one. */
context_object *read_context(const reader *from, PyObject *object);

/* weights.c */
bool add_weights(PyObject *module);
/* The object's handle; NULL, without an exception, if it is anything else. */
const iop_tensor *handle_of(PyObject *object);
PyObject *context_of(PyObject *handle); /* borrowed */
/* From a tuple (weight, scale, zero, scale_origin). */
bool read_part(reader *from, const char *name, PyObject *object, bool written, iop_weight_part *part);
bool read_format(const reader *from, PyObject *format, PyObject *block, int32_t *value, int64_t scale_block[2]);

bool add_operators(PyObject *module);
bool add_layers(PyObject *module);
bool add_quantizers(PyObject *module);
bool add_rope_tables(PyObject *module);

#endif
