/* What a plug-in supplies to put a host library's matrix product behind linear, the experts and MLA's projections. The
 * rest of this folder is the backend: it cuts the products into blocks, and runs those on the call's own threads. */
#ifndef IOP_PRODUCTS_LIBRARY_H
#define IOP_PRODUCTS_LIBRARY_H

#include "common/tensor_access.h"

/* sums = x * transpose(weight), in f32, or in i32 for 8-bit operands. Sizes and strides fit an int. */
typedef struct iop_block {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    const void *x;
    int64_t x_stride;
    const void *weight;
    int64_t weight_strides[2]; /* for a column and for the depth; one of them is 1 */
    const void *reordered;     /* in place of the weight, or NULL */
    void *sums;
    int64_t sum_stride;
    int32_t x_dtype; /* the weight's, or u8 of at most 127 with an i8 weight */
    int32_t weight_dtype;
} iop_block;

/* Functions that can fail return NULL, or a static string that says why. */
typedef struct iop_library {
    /* Each context opens and closes the library once. Both may be NULL. */
    const char *(*open)(void);
    void (*close)(void);
    const char *(*version)(void);
    /* Whether it has a fast product of these types that is right on this CPU. */
    bool (*multiplies)(int32_t x_dtype, int32_t weight_dtype);
    /* Around a call's blocks, on the calling thread. Both may be NULL. */
    void (*enter)(void);
    void (*leave)(void);
    /* On the current thread alone. Many threads call it at once. */
    const char *(*multiply)(const iop_block *block);
    /* Leaves *reordered NULL if the weight is best read as it is. Both may be NULL. */
    const char *(*reorder)(const iop_block *block, void **reordered);
    void (*free_reordered)(void *reordered);
} iop_library;

extern const char iop_library_name[];
extern const iop_library iop_product_library;

#endif
