/* A whole product with a weight, of any size, through the library. */
#ifndef IOP_PRODUCTS_PRODUCT_H
#define IOP_PRODUCTS_PRODUCT_H

#include "products/job.h"

/* out = x * transpose(weight) + bias. Head h takes matrix h, unless there are `row_ends`. */
typedef struct iop_product {
    const iop_weight *weight;
    iop_tensor x;            /* [any, heads, depth], of a float type */
    iop_tensor out;          /* [rows, heads, columns], of a float type */
    iop_tensor bias;         /* [matrices, columns], or absent */
    const int64_t *x_rows;   /* which row of x each row of out takes; NULL for the same one */
    const int64_t *row_ends; /* with one head: the rows go to the matrices in runs that end here */
} iop_product;

static inline iop_tensor iop_as_one_head(iop_tensor rows) {
    rows.rank = 3;
    rows.shape[2] = rows.shape[1];
    rows.shape[1] = rows.strides[2] = 1;
    return rows;
}

static inline iop_tensor iop_columns_of(iop_tensor heads, int64_t first, int64_t count) {
    if (heads.data) heads.data = iop_at(&heads, first);
    heads.shape[2] = count;
    return heads;
}

/* Whether the library multiplies by a weight of this format and type in some call. */
bool iop_can_read(const iop_weight *weight);

/* Whether it does so with these strides, for activations of this type that may be rounded as `activations` says. */
bool iop_can_multiply(const iop_job *job, const iop_weight *weight, int32_t dtype, int32_t activations);

void iop_multiply(iop_job *job, const iop_product *product);

iop_status iop_prepare_weight(const iop_call *call, const iop_weight *weight, void **prepared);
void iop_release_weight(void *state, void *prepared);

#endif
