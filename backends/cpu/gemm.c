#include "cpu/gemm.h"

#include "cpu/packing.h"
#include "cpu/quantised/product.h"
#include "cpu/strips.h"
#include "cpu/words/product.h"

#define X_FLOATS (IOP_GEMM_MAX_ROWS * 512) /* the part of IOP_GEMM_X_BYTES that dense products use */
#define MOST_DEPTH INT64_C(1024)           /* of a block of more than a tile's rows */
#define X_PADDING 16                       /* keeps the rows of x out of each other's cache sets */
#define STORED_PREFETCH_BYTES 512

static int64_t x_stride(int64_t depth) {
    return iop_round_up(depth, IOP_DOT_DEPTH) + X_PADDING;
}

/* The smallest multiple of `unit` that cuts `total` into no more blocks than `most` would. */
static int64_t even_block(int64_t total, int64_t most, int64_t unit) {
    most = most / unit * unit;
    if (total <= most) return iop_round_up(total, unit);
    return iop_round_up(iop_ceil_div(total, iop_ceil_div(total, most)), unit);
}

int64_t iop_gemm_block_rows(const iop_cpu *cpu, iop_gemm_method method, int64_t rows, int64_t depth) {
    if (rows <= IOP_MOST_ROWS_AS_STORED) return rows; /* the divisions below would show in a small call */
    if (iop_takes_engine(method)) {
        const iop_word_engine *engine = iop_engine_of(cpu, method);
        return iop_min(rows, even_block(rows, engine->block_rows, engine->tile_rows));
    }
    if (method != IOP_GEMM_STORED) return iop_min(rows, even_block(rows, IOP_GEMM_MAX_ROWS, cpu->kernels.tile_rows));
    /* This method cannot cut the depth. */
    return even_block(rows, iop_min(IOP_GEMM_MAX_ROWS, iop_max(IOP_MOST_ROWS_AS_STORED, X_FLOATS / x_stride(depth))),
                      1);
}

iop_gemm_scratch iop_take_gemm_scratch(const iop_cpu *cpu, iop_arena *arena, int64_t rows, int64_t depth) {
    const iop_word_kernels *w = &cpu->kernels.words;
    const int64_t sum_rows =
        iop_min(rows, iop_max(IOP_GEMM_MAX_ROWS, iop_max(w->pairs.block_rows, w->quads.block_rows)));
    rows = iop_min(rows, IOP_GEMM_MAX_ROWS);
    depth = iop_round_up(depth, IOP_STEP_DEPTH);
    const int64_t most_x = iop_max(IOP_GEMM_X_BYTES / (int64_t)sizeof(float) + IOP_GEMM_MAX_ROWS * X_PADDING,
                                   IOP_MOST_ROWS_AS_STORED * x_stride(depth));
    iop_gemm_scratch scratch;
    scratch.x = iop_take_floats(arena, iop_min(rows * x_stride(depth), most_x));
    scratch.sums = iop_take_floats(arena, sum_rows * IOP_GEMM_SUM_STRIDE);
    const int64_t decoded_bytes =
        iop_min(depth, IOP_DECODED_DEPTH) * cpu->kernels.tile_panels * IOP_PANEL_COLUMNS * (int64_t)sizeof(float);
    const bool in_strips = rows > IOP_MOST_ROWS_AS_STORED || iop_has_engines(cpu);
    scratch.panels = iop_take(arena, in_strips ? IOP_STRIP_BYTES : decoded_bytes, 1);
    return scratch;
}

static void widen_x(const iop_kernels *k, const iop_gemm_block *block, int64_t first, int64_t depth, float *to) {
    const int64_t padded = iop_round_up(depth, IOP_DOT_DEPTH), stride = x_stride(depth),
                  offset = first * iop_element_bytes(block->x_dtype);
    for (int64_t row = 0; row < block->rows; row++, to += stride) {
        iop_prefetch_x(block, row, first, depth);
        k->widen(block->x_dtype, depth, (const char *)block->x[row] + offset, to);
        memset(to + depth, 0, (size_t)(padded - depth) * sizeof *to);
        if (block->method == IOP_GEMM_STORED) k->reorder(block->weight->dtype, padded, to);
    }
}

/* If the rows are f32 at one stride and need no padding, that stride, else 0. Whole pages would share cache sets. */
static int64_t stride_in_place(const iop_gemm_block *block) {
    if (block->x_dtype != IOP_F32 || block->weight->columns % IOP_PAIR_DEPTH || block->rows == 1) return 0;
    const intptr_t bytes = (intptr_t)block->x[1] - (intptr_t)block->x[0];
    for (int64_t row = 2; row < block->rows; row++) {
        if ((intptr_t)block->x[row] - (intptr_t)block->x[row - 1] != bytes) return 0;
    }
    return bytes > 0 && bytes % 2048 ? bytes / (intptr_t)sizeof(float) : 0;
}

static iop_product product_of(const iop_gemm_block *block, int64_t depth, const iop_gemm_scratch *scratch) {
    return (iop_product){.heads = 1,
                         .rows = block->rows,
                         .columns = block->columns,
                         .depth = depth,
                         .a = scratch->x,
                         .a_stride = x_stride(depth),
                         .c = scratch->sums,
                         .c_stride = IOP_GEMM_SUM_STRIDE,
                         .b_dtype = block->weight->dtype};
}

static void multiply_stored(const iop_kernels *k, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    const void *rows[IOP_GEMM_MAX_COLUMNS], *ahead[IOP_GEMM_MAX_COLUMNS];
    for (int64_t turn = 0; turn < block->columns; turn++) {
        rows[turn] = iop_stored_row(block->weight, block->matrix,
                                    block->first_column + iop_row_read_at(turn, block->columns), 0);
        ahead[turn] = (const char *)rows[turn] + STORED_PREFETCH_BYTES;
    }
    widen_x(k, block, 0, block->weight->columns, scratch->x);
    iop_product product = product_of(block, block->weight->columns, scratch);
    product.b_rows = rows;
    product.ahead = ahead;
    k->multiply_transposed(&product);
    for (float *sums = scratch->sums; sums < scratch->sums + block->rows * IOP_GEMM_SUM_STRIDE;
         sums += IOP_GEMM_SUM_STRIDE) {
        float by_turn[IOP_GEMM_MAX_COLUMNS];
        memcpy(by_turn, sums, (size_t)block->columns * sizeof *sums);
        for (int64_t turn = 0; turn < block->columns; turn++)
            sums[iop_row_read_at(turn, block->columns)] = by_turn[turn];
    }
}

static iop_panels panels_of(const iop_kernels *k, const iop_gemm_block *block, const iop_strip *s, const void **runs,
                            void *memory) {
    const iop_weight *weight = block->weight;
    if (block->method == IOP_GEMM_PACKED)
        return iop_packed_panels(k, weight, block->matrix, block->first_column + s->column, s->first);
    iop_strip_memory(k, block, s, runs);
    return iop_pack_panels(k, weight->dtype, s->depth, s->columns, runs, memory);
}

static void multiply_in_strips(const iop_kernels *k, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    /* One tile of rows takes the panels straight from memory. More rows prefetch the next strip meanwhile. */
    const bool streaming = block->method == IOP_GEMM_PACKED && block->rows <= k->tile_rows;
    const int64_t tile_columns = k->tile_panels * IOP_PANEL_COLUMNS;
    const int64_t tile_row_bytes = tile_columns * iop_element_bytes(block->weight->dtype);
    int64_t deepest = X_FLOATS / block->rows;
    if (!streaming) deepest = iop_min(deepest, iop_min(MOST_DEPTH, IOP_STRIP_BYTES / tile_row_bytes));
    const int64_t most_depth =
        even_block(block->weight->columns, deepest, k->pairs_bf16 ? IOP_PAIR_DEPTH : IOP_DOT_DEPTH);
    const int64_t most_columns =
        streaming ? IOP_GEMM_MAX_COLUMNS : IOP_STRIP_BYTES / (most_depth * tile_row_bytes) * tile_columns;
    const int64_t stride = stride_in_place(block);
    const void *runs[IOP_GEMM_MAX_COLUMNS];
    for (iop_strip s = iop_strip_at(block, 0, 0, most_columns, most_depth), next; s.depth > 0; s = next) {
        next = iop_strip_at(block, s.column + s.columns, s.first, most_columns, most_depth);
        if (s.column == 0 && !stride) widen_x(k, block, s.first, s.depth, scratch->x);
        iop_product product = product_of(block, s.depth, scratch);
        if (stride) {
            product.a = (const float *)block->x[0] + s.first;
            product.a_stride = stride;
        }
        product.columns = s.columns;
        product.c += s.column;
        product.accumulate = s.first > 0;
        product.panels = panels_of(k, block, &s, runs, scratch->panels);
        if (!streaming && next.depth > 0) product.upcoming = iop_strip_memory(k, block, &next, runs);
        k->multiply_panels(&product);
    }
}

void iop_gemm(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    const iop_kernels *k = &cpu->kernels;
    if (iop_takes_engine(block->method))
        iop_multiply_words(cpu, block, scratch);
    else if (block->x_dtype == IOP_I8)
        iop_multiply_integers(cpu, block, scratch);
    else if (block->weight->format != IOP_FORMAT_DENSE)
        iop_multiply_quantised(cpu, block, scratch);
    else if (block->method == IOP_GEMM_STORED)
        multiply_stored(k, block, scratch);
    else
        multiply_in_strips(k, block, scratch);
}
