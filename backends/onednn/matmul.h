/* oneDNN's matmul for one shape of block, with all that it needs to run on one thread. */
#ifndef IOP_ONEDNN_MATMUL_H
#define IOP_ONEDNN_MATMUL_H

#include "onednn/versions.h"
#include "products/library.h"

enum { IOP_DNNL_X, IOP_DNNL_WEIGHT, IOP_DNNL_SUMS, IOP_DNNL_SCRATCHPAD, IOP_DNNL_ARGUMENTS };

typedef struct iop_matmul {
    iop_block shape;
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
    dnnl_exec_arg_t arguments[IOP_DNNL_ARGUMENTS];
} iop_matmul;

/* A block's `reordered` is a dnnl_memory_t. After a failure the matmul must still be destroyed. */
dnnl_status_t iop_matmul_create(dnnl_engine_t engine, const iop_block *block, iop_matmul *matmul);
void iop_matmul_destroy(iop_matmul *matmul);
bool iop_matmul_fits(const iop_matmul *matmul, const iop_block *block);
dnnl_status_t iop_matmul_run(const iop_matmul *matmul, const iop_block *block);

/* Whether oneDNN has more than its reference code for this block. */
bool iop_matmul_is_fast(dnnl_engine_t engine, const iop_block *block);

/* Leaves *reordered NULL if oneDNN prefers a plain layout. After a failure it must still be destroyed. */
dnnl_status_t iop_matmul_reorder(dnnl_engine_t engine, const iop_block *block, dnnl_memory_t *reordered);

#endif
