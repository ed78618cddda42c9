/* How an operator is defined: a table of its arguments, and the rules that the table cannot express. */
#ifndef IOP_OPS_OPERATORS_H
#define IOP_OPS_OPERATORS_H

#include "tensor_check.h"

#define IOP_EACH_OPERATOR(X)                                                                                           \
    X(rope)                                                                                                            \
    X(kv_write)                                                                                                        \
    X(norm_rope_cache)                                                                                                 \
    X(cache_gather)                                                                                                    \
    X(cache_copy)                                                                                                      \
    X(attention)                                                                                                       \
    X(merge_attention)                                                                                                 \
    X(linear)                                                                                                          \
    X(gather_rows)                                                                                                     \
    X(rms_norm)                                                                                                        \
    X(gated_activation)                                                                                                \
    X(scale_add)                                                                                                       \
    X(moe_route)                                                                                                       \
    X(moe_experts)                                                                                                     \
    X(mla_preprocess)                                                                                                  \
    X(mla_attention)

#define IOP_OPERATOR_ID(name) IOP_OPERATOR_##name,
typedef enum iop_operator_id { IOP_EACH_OPERATOR(IOP_OPERATOR_ID) IOP_OPERATOR_COUNT } iop_operator_id;

#define IOP_ARGS_MEMBER(name) iop_##name##_args name;
typedef union iop_any_args {
    IOP_EACH_OPERATOR(IOP_ARGS_MEMBER)
} iop_any_args;

typedef struct iop_validation iop_validation;

/* The three steps run in order, on the library's own copy of the arguments. */
typedef struct iop_definition {
    iop_operator public;
    iop_operator_id id;
    const iop_arg *args; /* in the struct's order */
    int32_t arg_count;
    iop_status (*validate)(iop_validation *v, iop_any_args *args);
    void (*normalize)(iop_any_args *args);                 /* to the form in backend.h; may be NULL */
    iop_status (*check_indices)(const iop_any_args *args); /* on the host only; may be NULL */
} iop_definition;

#define IOP_DECLARE_DEFINITION(name) extern const iop_definition iop_##name##_definition;
IOP_EACH_OPERATOR(IOP_DECLARE_DEFINITION)

static inline const iop_definition *iop_definition_of(const iop_operator *op) {
    return (const iop_definition *)op;
}

#endif
