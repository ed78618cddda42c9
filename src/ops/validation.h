/* What the operators' validators are written with. They read descriptors, never data, and every tensor has already
 * passed the rules of tensor_check.h. Tensors are named by their place in the arguments. */
#ifndef IOP_OPS_VALIDATION_H
#define IOP_OPS_VALIDATION_H

#include "error.h"
#include "ops/operators.h"

/* Sizes that an expected shape leaves free. */
#define ANY (-1)  /* from 0 */
#define SOME (-2) /* from 1 */

#define DIMS(...) (int32_t) IOP_COUNT(((const int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})
#define EXPECT(tensor, ...) IOP_TRY(iop_expect_shape(v, &(tensor), DIMS(__VA_ARGS__)))
#define EXPECT_IF_PRESENT(tensor, ...)                                                                                 \
    IOP_TRY(iop_present(&(tensor)) ? iop_expect_shape(v, &(tensor), DIMS(__VA_ARGS__)) : IOP_OK)
#define OUTPUT(tensor, dtype, ...) IOP_TRY(iop_expect_output(v, &(tensor), dtype, DIMS(__VA_ARGS__)))
#define OPTIONAL_OUTPUT(tensor, dtype, ...)                                                                            \
    IOP_TRY(iop_present(&(tensor)) || v->mode == IOP_DESCRIBING                                                        \
                ? iop_expect_output(v, &(tensor), dtype, DIMS(__VA_ARGS__))                                            \
                : IOP_OK)

typedef enum iop_mode { IOP_RUNNING, IOP_QUERYING, IOP_DESCRIBING } iop_mode;

/* A plain weight, dressed as a handle for the length of the call. */
typedef struct iop_plain_weight {
    iop_tensor *field;
    iop_weight weight;
    iop_weight_piece piece;
} iop_plain_weight;

struct iop_validation {
    const iop_context *ctx;
    const iop_definition *op;
    iop_any_args *args;
    iop_mode mode;
    bool empty; /* set by a validator if there is nothing to do */
    int32_t plain_weight_count;
    iop_plain_weight plain_weights[3];
};

const char *iop_name_of(const iop_validation *v, const iop_tensor *tensor);

/* Also refuses an absent tensor. */
iop_status iop_expect_shape(const iop_validation *v, const iop_tensor *tensor, int32_t rank, const int64_t *shape);
iop_status iop_expect_dtype(const iop_validation *v, const iop_tensor *tensor, int32_t dtype);

/* When describing, an absent output takes the type and shape. */
iop_status iop_expect_output(const iop_validation *v, iop_tensor *tensor, int32_t dtype, int32_t rank,
                             const int64_t *shape);

/* `when` completes the message: "expected none with ...". */
iop_status iop_expect_absent(const iop_validation *v, const iop_tensor *tensor, const char *when);

/* Any rank, with a last dimension of at least 1. */
iop_status iop_expect_rows(iop_validation *v, const iop_tensor *tensor);

iop_status iop_expect_eps(double eps);
iop_status iop_expect_softcap(double softcap);
iop_status iop_expect_activation(int32_t activation, double alpha, double limit);

/* How a weight's field is stored, by the call's own arguments. NULL members are absent or zero. */
typedef struct iop_weight_args {
    const iop_tensor *scale;
    const iop_tensor *zero;
    int32_t format;
    const int64_t *scale_block;
    const int64_t *scale_origin;
} iop_weight_args;

/* `shape` is the logical one, which `*weight` then gives in full. */
iop_status iop_expect_weight(iop_validation *v, iop_tensor *tensor, const iop_weight_args *stored, int32_t rank,
                             const int64_t *shape, const iop_weight **weight);

/* The default type of a gather's result: what the caller's `out` has, else the source's if that is a float, else f32.
 */
int32_t iop_gathered_dtype(const iop_tensor *out, const iop_tensor *source);

/* Inserts an axis of this size whose indices all name the same elements. */
void iop_insert_axis(iop_tensor *tensor, int32_t axis, int64_t size);

/* Each of the tensor's values, of rank 1 or 2, is in [lowest, end). `bound` says what `end` is. */
iop_status iop_check_range(const char *name, const iop_tensor *indices, int64_t lowest, int64_t end, const char *bound);

/* Each value of a scale of rank 1 is positive and finite. Any other tensor passes. */
iop_status iop_check_given_scale(const char *name, const iop_tensor *scale);

#endif
