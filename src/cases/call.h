/* A call of any operator, with its arguments reached by name. */
#ifndef CASES_CALL_H
#define CASES_CALL_H

#include "arena.h"

typedef struct call {
    const iop_operator *op;
    void *args; /* NULL if the call could not be made */
} call;

/* A copy of `args` that lives in the arena; NULL gives a call with every argument absent. */
call call_create(arena *memory, const iop_operator *op, const void *args);

static inline bool is_tensor_arg(const iop_arg *arg) {
    return arg->kind == IOP_ARG_TENSOR || arg->kind == IOP_ARG_WEIGHT;
}

static inline void *call_field(const call *c, const iop_arg *arg) {
    return (char *)c->args + arg->offset;
}

/* NULL if the operator has no such argument. */
void *call_find(const call *c, const char *name);

/* NULL if the operator has no such tensor, or if it is absent. */
iop_tensor *call_tensor(const call *c, const char *name);

/* The value of an integer, flag or enum; 0 if the operator has no such argument. */
int64_t call_integer(const call *c, const char *name);

/* Replaces each stored weight, and its scales, by a packed handle. */
bool call_pack_weights(arena *memory, const call *c);

/* Asks whether the backend runs the call, and gives it a workspace. */
bool call_prepare(arena *memory, const call *c, iop_exec *exec);

#endif
