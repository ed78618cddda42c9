/* A packed bf16 weight is read in place. Any other is expanded a strip at a time into scratch that stays in the
 * first-level cache, while all the block's rows meet it. */
#include "cpu/words/product.h"

#include "cpu/packing.h"
#include "cpu/quantised/panel_source.h"
#include "cpu/strips.h"

#define MOST_PAIRED_DEPTH (IOP_MOST_SLICE_STEPS * IOP_PAIR_DEPTH)

_Static_assert((IOP_MOST_SLICE_STEPS * IOP_QUAD_DEPTH) <= IOP_MOST_REPACKED_STEPS * IOP_STEP_DEPTH &&
                   IOP_MOST_SLICE_STEPS * IOP_STEP_BYTES * IOP_MOST_STRIP_COLUMNS / IOP_PANEL_COLUMNS <=
                       IOP_STRIP_BYTES,
               "a strip must fit its source and the scratch");

typedef struct walk {
    const iop_kernels *k;
    const iop_gemm_block *block;
    const iop_gemm_scratch *scratch;
    iop_strip strip;
    iop_word_product product;
    iop_code_panel groups;                                      /* of the strip, for quads */
    float scales[IOP_MOST_SLICE_STEPS][IOP_MOST_STRIP_COLUMNS]; /* of each of those */
    iop_panel_source source;
} walk;

/* `row` is the weight's row that is the panel's first column. */
typedef void expand_fn(walk *w, int64_t row, void *panel, const iop_upcoming *upcoming);

static void expand_stored(walk *w, int64_t row, void *panel, const iop_upcoming *upcoming) {
    const iop_weight *weight = w->block->weight;
    const void *rows[IOP_PANEL_COLUMNS];
    for (int64_t i = 0; i < IOP_PANEL_COLUMNS; i++)
        rows[i] = iop_stored_row(weight, w->block->matrix, iop_min(row + i, weight->rows - 1), w->strip.first);
    w->k->words.pair_columns(weight->dtype, w->strip.depth, rows, panel, upcoming);
}

static void expand_packed_floats(walk *w, int64_t row, void *panel, const iop_upcoming *upcoming) {
    const iop_weight *weight = w->block->weight;
    const iop_panels from = iop_packed_panels(w->k, weight, w->block->matrix, row, w->strip.first);
    const int64_t depth = iop_round_up(w->strip.depth, IOP_PAIR_DEPTH), bytes = iop_element_bytes(weight->dtype);
    const char *rows[MOST_PAIRED_DEPTH];
    for (int64_t i = 0; i < IOP_PANEL_DEPTH; i++)
        rows[i] = (const char *)from.data + iop_panel_offset(&from, i, 0) * bytes;
    for (int64_t i = IOP_PANEL_DEPTH; i < w->strip.depth; i++)
        rows[i] = rows[i - IOP_PANEL_DEPTH] + IOP_PANEL_STEP * bytes;
    for (int64_t i = w->strip.depth; i < depth; i++)
        rows[i] = NULL;
    w->k->words.pair_rows(weight->dtype, depth, IOP_PANEL_COLUMNS, (const void *const *)rows, panel, 0, upcoming);
}

static void expand_irregular(walk *w, int64_t row, void *panel, const iop_upcoming *upcoming) {
    const iop_weight *weight = w->block->weight;
    _Alignas(64) uint16_t rounded[IOP_PANEL_COLUMNS][MOST_PAIRED_DEPTH];
    const void *rows[IOP_PANEL_COLUMNS];
    for (int64_t i = 0; i < IOP_PANEL_COLUMNS; i++) {
        rows[i] = rounded[iop_min(i, weight->rows - 1 - row)];
        if (row + i >= weight->rows) continue;
        float values[MOST_PAIRED_DEPTH];
        iop_dequantise_row(w->k, weight, w->block->matrix, row + i, w->strip.first, w->strip.depth, values);
        w->k->words.pair_row(IOP_F32, w->strip.depth, values, rounded[i]);
    }
    w->k->words.pair_columns(IOP_BF16, w->strip.depth, rows, panel, upcoming);
}

static int64_t code_steps(const walk *w) {
    return iop_ceil_div(w->strip.depth, IOP_STEP_DEPTH);
}

static iop_code_panel codes_at(walk *w, int64_t row) {
    return iop_panel_at(&w->source, row, w->strip.first / IOP_STEP_DEPTH, code_steps(w));
}

static void expand_to_pairs(walk *w, int64_t row, void *panel, const iop_upcoming *upcoming) {
    const iop_code_panel codes = codes_at(w, row);
    w->k->words.pair_codes(&codes, code_steps(w), panel, upcoming);
}

static void expand_to_quads(walk *w, int64_t row, void *panel, const iop_upcoming *upcoming) {
    const int64_t column = row - w->block->first_column - w->strip.column;
    iop_code_panel codes = w->groups = codes_at(w, row);
    w->k->words.quad_codes(&codes, code_steps(w), panel, upcoming);
    for (iop_step_span span = {0}; iop_next_span(&codes, code_steps(w), IOP_MOST_REPACKED_STEPS, &span);) {
        w->k->widen(codes.scale_dtype, IOP_PANEL_COLUMNS, codes.scales, w->scales[span.group] + column);
        iop_skip_groups(&codes, 1);
    }
}

/* NULL if the weight is read in place. */
static expand_fn *expansion_for(const iop_gemm_block *block) {
    const iop_weight *weight = block->weight;
    if (block->method == IOP_GEMM_QUADS) return expand_to_quads;
    if (weight->format != IOP_FORMAT_DENSE)
        return weight->packed || iop_fits_panels(weight, block->matrix) ? expand_to_pairs : expand_irregular;
    if (!weight->packed) return expand_stored;
    return weight->dtype == IOP_BF16 ? NULL : expand_packed_floats;
}

/* Memory must never stand idle while few rows expand their strip, nor be waited for while many rows do. So the next
 * strip is prefetched during whichever takes longer: the expansion or the product. */
static void find_b(walk *w, expand_fn *expand, iop_upcoming next) {
    const iop_gemm_block *block = w->block;
    const int64_t first_row = block->first_column + w->strip.column;
    iop_word_product *p = &w->product;
    p->upcoming[0] = next;
    if (!expand) {
        const iop_panels panels = iop_packed_panels(w->k, block->weight, block->matrix, first_row, w->strip.first);
        p->b = panels.data;
        p->panel_bytes = panels.panel_stride * iop_element_bytes(IOP_BF16);
        return;
    }
    p->b = w->scratch->panels;
    p->panel_bytes = p->steps * IOP_STEP_BYTES;
    if (block->rows <= block->operand->engine->expansion_rows)
        p->upcoming[0].count = 0;
    else
        next.count = 0;
    for (int64_t column = 0; column < w->strip.columns; column += IOP_PANEL_COLUMNS) {
        const iop_upcoming share = iop_share_of(&next, column, IOP_PANEL_COLUMNS, w->strip.columns);
        expand(w, first_row + column, (char *)w->scratch->panels + column / IOP_PANEL_COLUMNS * p->panel_bytes, &share);
    }
}

/* Prefetches the scales of the next strip, if there is one, and returns the rest of its memory. */
static iop_upcoming look_ahead(const walk *w, const iop_strip *next, const void **runs) {
    const iop_gemm_block *block = w->block;
    if (next->depth <= 0) return (iop_upcoming){runs, 0, 0};
    const bool scaled = block->weight->packed && block->weight->format != IOP_FORMAT_DENSE;
    for (int64_t column = next->column; scaled && column < next->column + next->columns; column += IOP_PANEL_COLUMNS)
        iop_prefetch_scales(&w->source, block->first_column + column, next->first / IOP_STEP_DEPTH,
                            iop_ceil_div(next->depth, IOP_STEP_DEPTH));
    return iop_strip_memory(w->k, block, next, runs);
}

/* The strip's share of the next slice of x. */
static iop_upcoming next_x(const walk *w, const void **run) {
    const iop_gemm_block *block = w->block;
    const int64_t first = w->strip.first + w->strip.depth;
    if (first == block->weight->columns) return (iop_upcoming){0};
    const iop_operand_slice x = iop_slice_of(block->operand, first, block->first_row);
    const int64_t per_column = block->rows * x.row_bytes / iop_round_up(block->columns, IOP_PANEL_COLUMNS);
    *run = x.data + w->strip.column * per_column;
    return (iop_upcoming){run, 1, w->strip.columns * per_column};
}

/* A product for each group of the weight's scales. */
static void multiply_scaled(const walk *w, const iop_operand_slice *x) {
    const int64_t ratio = IOP_QUAD_DEPTH / IOP_STEP_DEPTH;
    iop_word_product p = w->product;
    p.a_scales = iop_scale_of(x);
    for (iop_step_span span = {0}; iop_next_span(&w->groups, code_steps(w), IOP_MOST_REPACKED_STEPS, &span);) {
        p.steps = iop_ceil_div(span.end - span.first, ratio);
        p.a = x->data + span.first / ratio * IOP_LINE_BYTES;
        p.b = (const char *)w->product.b + span.first / ratio * IOP_STEP_BYTES;
        p.b_scales = w->scales[span.group];
        p.upcoming[0] = iop_share_of(&w->product.upcoming[0], span.first, span.end - span.first, code_steps(w));
        w->block->operand->engine->multiply(&p);
        p.upcoming[1].count = 0;
        p.accumulate = true;
    }
}

/* Turns the strip's finished integers into floats, in place. */
static void scale_exact_sums(const walk *w) {
    const iop_gemm_block *block = w->block;
    const int64_t columns = iop_min(w->strip.columns, block->columns - w->strip.column);
    double bias[IOP_MOST_STRIP_COLUMNS] = {0};
    for (int64_t i = 0; block->sum_bias && i < columns; i++)
        bias[i] = block->sum_bias[block->first_column + w->strip.column + i];
    for (int64_t row = 0; row < block->rows; row++) {
        float *sums = w->scratch->sums + row * IOP_GEMM_SUM_STRIDE + w->strip.column;
        for (int64_t i = 0; i < columns; i++)
            sums[i] = (float)(((int32_t)iop_f32_bits(sums[i]) + bias[i]) * w->scales[0][i]);
    }
}

void iop_multiply_words(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    const iop_word_engine *engine = block->operand->engine;
    const int64_t most_depth = iop_slice_depth(block->operand);
    const bool exact = block->x_dtype == IOP_I8;
    expand_fn *expand = expansion_for(block);
    walk w; /* large, and so not zeroed */
    w.k = &cpu->kernels;
    w.block = block;
    w.scratch = scratch;
    w.groups = (iop_code_panel){0};
    if (block->weight->format != IOP_FORMAT_DENSE) iop_open_panels(&w.source, cpu, block->weight, block->matrix);
    iop_word_session session;
    iop_begin_session(engine, &session);
    for (w.strip = iop_strip_at(block, 0, 0, engine->strip_columns, most_depth); w.strip.depth > 0;) {
        const iop_strip *s = &w.strip;
        const iop_strip next = iop_strip_at(block, s->column + s->columns, s->first, engine->strip_columns, most_depth);
        const iop_operand_slice x = iop_slice_of(block->operand, s->first, block->first_row);
        const void *runs[IOP_MOST_STRIP_COLUMNS], *x_run;
        w.product = (iop_word_product){.rows = block->rows,
                                       .columns = s->columns,
                                       .steps = x.steps,
                                       .a = x.data,
                                       .a_bytes = x.row_bytes,
                                       .c = scratch->sums + s->column,
                                       .c_stride = IOP_GEMM_SUM_STRIDE,
                                       .accumulate = s->first > 0,
                                       .upcoming[1] = next_x(&w, &x_run),
                                       .session = &session};
        find_b(&w, expand, look_ahead(&w, &next, runs));
        if (block->method == IOP_GEMM_QUADS && !exact)
            multiply_scaled(&w, &x);
        else
            engine->multiply(&w.product);
        if (exact && s->first + s->depth == block->weight->columns) scale_exact_sums(&w);
        w.strip = next;
    }
    iop_end_session(engine, &session);
}
