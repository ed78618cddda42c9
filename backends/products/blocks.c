#include "products/blocks.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "products/product.h"

#define COLUMN_UNIT 64
#define TYPICAL_ROWS 64 /* a reordered weight must serve every batch size */
#define DEEPEST_INTEGER_SUM (INT32_MAX / (127 * 128))

int64_t iop_column_blocks(const iop_weight *weight, int64_t threads) {
    if (weight->prepared) return ((const iop_prepared *)weight->prepared)->blocks;
    const int64_t fewest = iop_ceil_div(weight->rows, IOP_BLOCK_COLUMNS);
    return iop_min(iop_round_up(fewest, threads), iop_ceil_div(weight->rows, COLUMN_UNIT));
}

int64_t iop_first_column(const iop_weight *weight, int64_t blocks, int64_t index) {
    return iop_min(weight->rows, iop_ceil_div(weight->rows, COLUMN_UNIT) * index / blocks * COLUMN_UNIT);
}

int32_t iop_operand_dtype(const iop_weight *weight) {
    if (iop_product_library.multiplies(weight->dtype, weight->dtype)) return weight->dtype;
    return weight->dtype == IOP_I8 && iop_product_library.multiplies(IOP_U8, IOP_I8) ? IOP_U8 : IOP_DTYPE_NONE;
}

static const iop_weight_piece *end_of_pieces(const iop_weight *weight) {
    return weight->pieces + (weight->matrices - 1) * weight->piece_step + weight->pieces_per_matrix;
}

bool iop_can_read(const iop_weight *weight) {
    if (weight->format == IOP_FORMAT_INT8) {
        for (const iop_weight_piece *piece = weight->pieces; piece < end_of_pieces(weight); piece++) {
            if (piece->scale.shape[2] > 1) return false;
        }
        if (weight->columns > DEEPEST_INTEGER_SUM) return false;
    } else if (weight->format != IOP_FORMAT_DENSE) {
        return false;
    }
    return weight->columns <= INT_MAX && iop_operand_dtype(weight) != IOP_DTYPE_NONE;
}

/* A library takes only rows that ascend without overlapping. */
static bool has_plain_rows(const iop_tensor *matrices) {
    const int row_axis = matrices->strides[2] == 1 ? 1 : 2;
    const int64_t stride = matrices->strides[row_axis];
    return matrices->shape[row_axis] == 1 || (stride >= matrices->shape[3 - row_axis] && stride <= INT_MAX);
}

bool iop_can_multiply(const iop_job *job, const iop_weight *weight, int32_t dtype, int32_t activations) {
    if (weight->packed || !iop_can_read(weight)) return false;
    for (const iop_weight_piece *piece = weight->pieces; piece < end_of_pieces(weight); piece++) {
        if (!has_plain_rows(&piece->weight)) return false;
    }
    const iop_products_state *state = job->call->state;
    if (weight->format == IOP_FORMAT_INT8) return activations == IOP_ACTIVATIONS_INT8;
    return weight->dtype == IOP_F32 || weight->dtype == dtype || (weight->dtype == IOP_BF16 && state->allow_bf16);
}

iop_block iop_weight_block(const iop_weight *weight, int64_t matrix, int64_t first, int64_t end) {
    const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, first);
    const int64_t *strides = piece->weight.strides;
    iop_block block = {.columns = end - first,
                       .depth = weight->columns,
                       .weight = iop_at(&piece->weight, iop_piece_row_offset(piece, matrix, first)),
                       .weight_strides = {strides[1], strides[2]},
                       .x_dtype = iop_operand_dtype(weight),
                       .weight_dtype = weight->dtype};
    /* An axis of one element may have any stride, which a library would refuse. */
    if (block.depth == 1) block.weight_strides[1] = 1;
    if (block.columns == 1 && block.weight_strides[1] == 1) block.weight_strides[0] = block.depth;
    return block;
}

void iop_release_weight(void *state, void *prepared) {
    (void)state;
    iop_prepared *kept = prepared;
    for (int64_t i = 0; i < kept->count; i++) {
        if (kept->reordered[i]) iop_product_library.free_reordered(kept->reordered[i]);
    }
    free(kept);
}

typedef struct preparation {
    const iop_weight *weight;
    iop_prepared *kept;
    _Atomic(const char *) failure;
} preparation;

/* The library has copied the parts into one dense array, so a block may span them. */
static void reorder_block(void *shared, int64_t task, int32_t worker) {
    (void)worker;
    preparation *p = shared;
    const int64_t blocks = p->kept->blocks, index = task % blocks;
    iop_block block = iop_weight_block(p->weight, task / blocks, iop_first_column(p->weight, blocks, index),
                                       iop_first_column(p->weight, blocks, index + 1));
    block.rows = TYPICAL_ROWS;
    block.x_stride = block.weight_strides[0] = block.depth;
    block.sum_stride = block.columns;
    const char *failure = iop_product_library.reorder(&block, &p->kept->reordered[task]);
    if (failure) p->failure = failure;
}

iop_status iop_prepare_weight(const iop_call *call, const iop_weight *weight, void **prepared) {
    if (!iop_product_library.reorder) return IOP_OK;
    const int64_t blocks = iop_column_blocks(weight, call->threads), count = weight->matrices * blocks;
    iop_prepared *kept = calloc(1, sizeof *kept + (size_t)count * sizeof *kept->reordered);
    if (!kept) return call->host->fail(IOP_ERR_NO_MEMORY, "cannot allocate a list of %lld blocks", (long long)count);
    kept->blocks = blocks;
    kept->count = count;
    preparation p = {weight, kept, NULL};
    call->host->parallel_for(call, count, reorder_block, &p);
    if (p.failure) {
        iop_release_weight(call->state, kept);
        return call->host->fail(IOP_ERR_BACKEND, "%s cannot reorder the weight: %s", iop_library_name,
                                (const char *)p.failure);
    }
    *prepared = kept;
    return IOP_OK;
}
