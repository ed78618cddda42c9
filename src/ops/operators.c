/* The list of operators, and each one's two public functions. */
#include "ops/operators.h"

#define DEFINITION_ADDRESS(name) &iop_##name##_definition,
static const iop_definition *const definitions[] = {IOP_EACH_OPERATOR(DEFINITION_ADDRESS)};

#define PUBLIC_FUNCTIONS(name)                                                                                         \
    iop_status iop_##name(iop_context *ctx, const iop_##name##_args *args, const iop_exec *exec) {                     \
        return iop_operator_run(ctx, &iop_##name##_definition.public, args, exec);                                     \
    }                                                                                                                  \
    iop_status iop_##name##_query(iop_context *ctx, const iop_##name##_args *args, const iop_exec *exec,               \
                                  iop_op_info *info) {                                                                 \
        return iop_operator_query(ctx, &iop_##name##_definition.public, args, exec, info);                             \
    }
IOP_EACH_OPERATOR(PUBLIC_FUNCTIONS)

const iop_operator *iop_operator_at(int32_t index) {
    return index >= 0 && index < IOP_OPERATOR_COUNT ? &definitions[index]->public : NULL;
}

const iop_operator *iop_operator_find(const char *name) {
    for (size_t i = 0; name && i < IOP_COUNT(definitions); i++) {
        if (strcmp(definitions[i]->public.name, name) == 0) return &definitions[i]->public;
    }
    return NULL;
}

const iop_arg *iop_operator_arg_at(const iop_operator *op, int32_t index) {
    if (!op || index < 0 || index >= iop_definition_of(op)->arg_count) return NULL;
    return &iop_definition_of(op)->args[index];
}

const iop_arg *iop_operator_arg_find(const iop_operator *op, const char *name) {
    const iop_arg *arg;
    for (int32_t i = 0; name && (arg = iop_operator_arg_at(op, i)); i++) {
        if (strcmp(arg->name, name) == 0) return arg;
    }
    return NULL;
}
