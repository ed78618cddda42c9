#include "cpu/gemm.h"

#include "cpu/packing.h"
#include "cpu/quantised/product.h"

#define TILE_ROWS 6                        /* up to this many rows meet each weight while it is in a register */
#define MOST_ROWS_AS_STORED 12             /* beyond this, repacking pays */
#define X_FLOATS (IOP_GEMM_MAX_ROWS * 512) /* the part of IOP_GEMM_X_BYTES that dense products use */
#define MOST_DEPTH INT64_C(1024)           /* of a block of more than a tile's rows */
#define STRIP_BYTES INT64_C(65536)         /* the weights that all rows meet before the next ones */
#define X_PADDING 16                       /* keeps the rows of x out of each other's cache sets */
#define STORED_PREFETCH_BYTES 512

iop_gemm_method iop_gemm_method_for(const iop_cpu *cpu, const iop_weight *weight, int64_t rows) {
    if (weight->packed) return IOP_GEMM_PACKED;
    if (weight->format != IOP_FORMAT_DENSE) return IOP_GEMM_REPACKED;
    return cpu->batch_invariant || rows <= MOST_ROWS_AS_STORED ? IOP_GEMM_STORED : IOP_GEMM_REPACKED;
}

static int64_t x_stride(int64_t depth) {
    return iop_round_up(depth, IOP_DOT_DEPTH) + X_PADDING;
}

/* The smallest multiple of `unit` that cuts `total` into no more blocks than `most` would. */
static int64_t even_block(int64_t total, int64_t most, int64_t unit) {
    most = most / unit * unit;
    return iop_round_up(iop_ceil_div(total, iop_ceil_div(total, most)), unit);
}

int64_t iop_gemm_block_rows(iop_gemm_method method, int64_t rows, int64_t depth) {
    if (method != IOP_GEMM_STORED) return iop_min(rows, even_block(rows, IOP_GEMM_MAX_ROWS, TILE_ROWS));
    /* This method cannot cut the depth. */
    return even_block(rows, iop_min(IOP_GEMM_MAX_ROWS, iop_max(MOST_ROWS_AS_STORED, X_FLOATS / x_stride(depth))), 1);
}

iop_gemm_scratch iop_take_gemm_scratch(iop_arena *arena, int64_t rows, int64_t depth) {
    rows = iop_min(rows, IOP_GEMM_MAX_ROWS);
    depth = iop_round_up(depth, IOP_STEP_DEPTH);
    const int64_t most_x = iop_max(IOP_GEMM_X_BYTES / (int64_t)sizeof(float) + IOP_GEMM_MAX_ROWS * X_PADDING,
                                   MOST_ROWS_AS_STORED * x_stride(depth));
    iop_gemm_scratch scratch;
    scratch.x = iop_take_floats(arena, iop_min(rows * x_stride(depth), most_x));
    scratch.sums = iop_take_floats(arena, rows * IOP_GEMM_SUM_STRIDE);
    const int64_t decoded_bytes = iop_min(depth, IOP_DECODED_DEPTH) * IOP_PANEL_COLUMNS * (int64_t)sizeof(float);
    scratch.panels = iop_take(arena, rows > MOST_ROWS_AS_STORED ? STRIP_BYTES : decoded_bytes, 1);
    return scratch;
}

static void widen_x(const iop_kernels *k, const iop_gemm_block *block, int64_t first, int64_t depth, float *to) {
    const int64_t padded = iop_round_up(depth, IOP_DOT_DEPTH), stride = x_stride(depth),
                  offset = first * iop_element_bytes(block->x_dtype);
    for (int64_t row = 0; row < block->rows; row++, to += stride) {
        k->widen(block->x_dtype, depth, (const char *)block->x[row] + offset, to);
        memset(to + depth, 0, (size_t)(padded - depth) * sizeof *to);
        if (block->method == IOP_GEMM_STORED) k->reorder(block->weight->dtype, padded, to);
    }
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

/* A few panels' worth of the block's columns, over part of the depth. */
typedef struct strip {
    int64_t column;
    int64_t columns; /* padded to whole panels */
    int64_t first;
    int64_t depth;
} strip;

/* Where the strip's weights lie: each stored row, the last repeated as padding, or each plane of each panel. */
static iop_upcoming memory_of(const iop_kernels *k, const iop_gemm_block *block, const strip *s, const void **runs) {
    const iop_weight *weight = block->weight;
    const int64_t bytes = iop_element_bytes(weight->dtype), first_row = block->first_column + s->column;
    if (block->method == IOP_GEMM_REPACKED) {
        for (int64_t i = 0; i < s->columns; i++)
            runs[i] = iop_stored_row(weight, block->matrix, iop_min(first_row + i, weight->rows - 1), s->first);
        return (iop_upcoming){runs, s->columns, s->depth * bytes};
    }
    const iop_panels panels = iop_packed_panels(k, weight, block->matrix, first_row, s->first);
    const int64_t count = s->columns / IOP_PANEL_COLUMNS * IOP_PANEL_PLANES;
    const int64_t run = iop_ceil_div(s->depth, IOP_PANEL_DEPTH) * IOP_PANEL_STEP;
    const int64_t run_stride = panels.paired ? run : panels.plane_stride;
    for (int64_t i = 0; i < count; i++)
        runs[i] = (char *)panels.data +
                  (i / IOP_PANEL_PLANES * panels.panel_stride + i % IOP_PANEL_PLANES * run_stride) * bytes;
    return (iop_upcoming){runs, count, run * bytes};
}

static iop_panels panels_of(const iop_kernels *k, const iop_gemm_block *block, const strip *s, const void **runs,
                            void *memory) {
    const iop_weight *weight = block->weight;
    if (block->method == IOP_GEMM_PACKED)
        return iop_packed_panels(k, weight, block->matrix, block->first_column + s->column, s->first);
    memory_of(k, block, s, runs);
    return iop_pack_panels(k, weight->dtype, s->depth, s->columns, runs, memory);
}

/* The strip at this place, or the first of the next depth if there is none. Past the last it has no depth. */
static strip strip_at(const iop_gemm_block *block, int64_t column, int64_t first, int64_t most_columns,
                      int64_t most_depth) {
    const int64_t columns = iop_round_up(block->columns, IOP_PANEL_COLUMNS);
    if (column >= columns) {
        column = 0;
        first += most_depth;
    }
    return (strip){column, iop_min(most_columns, columns - column), first,
                   iop_min(most_depth, block->weight->columns - first)};
}

static void multiply_in_strips(const iop_kernels *k, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    /* One tile of rows takes the panels straight from memory. More rows prefetch the next strip meanwhile. */
    const bool streaming = block->method == IOP_GEMM_PACKED && block->rows <= TILE_ROWS;
    const int64_t deepest = streaming ? X_FLOATS / block->rows : iop_min(MOST_DEPTH, X_FLOATS / block->rows);
    const int64_t most_depth =
        even_block(block->weight->columns, deepest, k->pairs_bf16 ? IOP_PAIR_DEPTH : IOP_DOT_DEPTH);
    const int64_t panel_bytes = most_depth * IOP_PANEL_COLUMNS * iop_element_bytes(block->weight->dtype);
    const int64_t most_columns = streaming ? IOP_GEMM_MAX_COLUMNS : STRIP_BYTES / panel_bytes * IOP_PANEL_COLUMNS;
    const void *runs[IOP_GEMM_MAX_COLUMNS];
    for (strip s = strip_at(block, 0, 0, most_columns, most_depth), next; s.depth > 0; s = next) {
        next = strip_at(block, s.column + s.columns, s.first, most_columns, most_depth);
        if (s.column == 0) widen_x(k, block, s.first, s.depth, scratch->x);
        iop_product product = product_of(block, s.depth, scratch);
        product.columns = s.columns;
        product.c += s.column;
        product.accumulate = s.first > 0;
        product.panels = panels_of(k, block, &s, runs, scratch->panels);
        if (!streaming && next.depth > 0) product.upcoming = memory_of(k, block, &next, runs);
        k->multiply_panels(&product);
    }
}

void iop_gemm(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    const iop_kernels *k = &cpu->kernels;
    if (block->x_dtype == IOP_I8)
        iop_multiply_integers(cpu, block, scratch);
    else if (block->weight->format != IOP_FORMAT_DENSE)
        iop_multiply_quantised(cpu, block, scratch);
    else if (block->method == IOP_GEMM_STORED)
        multiply_stored(k, block, scratch);
    else
        multiply_in_strips(k, block, scratch);
}
