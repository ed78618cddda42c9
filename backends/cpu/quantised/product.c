/* x is prepared a slice of the depth at a time, and each slice then meets the block's panels one by one. */
#include "cpu/quantised/product.h"

#include "cpu/packing.h"
#include "cpu/quantised/panel_source.h"
#include "cpu/quantised/split.h"

#define MOST_ROWS_IN_REGISTERS 4 /* beyond this, decoding a panel into memory pays */
#define ROW_PADDING_BYTES 64     /* keeps the rows of x out of each other's cache sets */
#define MOST_STREAMING_ROWS 16   /* up to this many wait on memory, so their slices are as deep as can be */
#define IRREGULAR_DEPTH INT64_C(256)

typedef enum route {
    WIDE,     /* 8-bit activations, int8 weights */
    NARROW,   /* 8-bit activations, 4-bit weights */
    FLOATS,   /* the weights are decoded in registers */
    DECODED,  /* they are decoded into a panel of f32 */
    IRREGULAR /* the same, a row at a time, for scales that fit no panel of codes */
} route;

static route route_of(const iop_cpu *cpu, const iop_gemm_block *block) {
    const iop_weight *weight = block->weight;
    if (!weight->packed && !iop_fits_panels(weight, block->matrix)) return IRREGULAR;
    if (block->activations == IOP_ACTIVATIONS_INT8 && weight->format != IOP_FORMAT_FP8)
        return weight->format == IOP_FORMAT_INT8 ? WIDE : NARROW;
    return cpu->batch_invariant || block->rows <= MOST_ROWS_IN_REGISTERS ? FLOATS : DECODED;
}

static int64_t x_step_bytes(route r) {
    return r == WIDE ? sizeof(iop_wide_step) : r == NARROW ? sizeof(iop_narrow_step) : IOP_STEP_DEPTH * sizeof(float);
}

/* Slices are whole spans, so that their depth, which follows from the rows, changes no bit. */
static int64_t slice_steps(route r, const iop_gemm_block *block) {
    if (r == IRREGULAR) return IRREGULAR_DEPTH / IOP_STEP_DEPTH;
    if (r == DECODED) return IOP_DECODED_DEPTH / IOP_STEP_DEPTH;
    const int64_t span = r == FLOATS ? IOP_FLOAT_SPAN_STEPS : IOP_INTEGER_SPAN_STEPS;
    const int64_t fitting = IOP_GEMM_X_BYTES / (block->rows * x_step_bytes(r)) / span * span;
    const bool streaming = block->weight->packed && block->rows <= MOST_STREAMING_ROWS;
    return streaming ? fitting : iop_min(fitting, IOP_MOST_REPACKED_STEPS);
}

_Static_assert(IOP_GEMM_X_BYTES >= IOP_GEMM_MAX_ROWS * IOP_INTEGER_SPAN_STEPS * (int64_t)sizeof(iop_wide_step) &&
                   IOP_GEMM_X_BYTES >= IOP_GEMM_MAX_ROWS * IOP_DECODED_DEPTH * (int64_t)sizeof(float),
               "the scratch must hold a span of every row");

typedef struct slice {
    const iop_cpu *cpu;
    const iop_gemm_block *block;
    const iop_gemm_scratch *scratch;
    route route;
    int64_t first; /* a step */
    int64_t steps;
    int64_t x_bytes; /* from row to row */
} slice;

static int64_t depth_of(const slice *s, int64_t step, int64_t steps) {
    return iop_min(steps * IOP_STEP_DEPTH, s->block->weight->columns - step * IOP_STEP_DEPTH);
}

static bool is_last(const slice *s) {
    return (s->first + s->steps) * IOP_STEP_DEPTH >= s->block->weight->columns;
}

static void widen_steps(const slice *s, int64_t row, int64_t step, int64_t steps, float *to) {
    const iop_gemm_block *block = s->block;
    const int64_t n = depth_of(s, step, steps), offset = step * IOP_STEP_DEPTH * iop_element_bytes(block->x_dtype);
    s->cpu->kernels.widen(block->x_dtype, n, (const char *)block->x[row] + offset, to);
    memset(to + n, 0, (size_t)(steps * IOP_STEP_DEPTH - n) * sizeof *to);
}

static void round_x(const slice *s) {
    const iop_quantised_kernels *q = &s->cpu->quantised;
    for (int64_t done = 0; done < s->steps; done += IOP_INTEGER_SPAN_STEPS) {
        const int64_t steps = iop_min(IOP_INTEGER_SPAN_STEPS, s->steps - done);
        iop_code_panel groups;
        iop_start_code_panel(s->block->weight, s->block->matrix, s->first + done, &groups);
        for (int64_t row = 0; row < s->block->rows; row++) {
            _Alignas(64) float x[IOP_INTEGER_SPAN_STEPS * IOP_STEP_DEPTH];
            void *to = (char *)s->scratch->x + row * s->x_bytes + done * x_step_bytes(s->route);
            widen_steps(s, row, s->first + done, steps, x);
            if (s->route == NARROW) {
                q->round_narrow(groups.format, steps, x, to);
                continue;
            }
            for (iop_step_span span = {0}; iop_next_span(&groups, steps, IOP_INTEGER_SPAN_STEPS, &span);)
                q->round_wide(span.end - span.first, x + span.first * IOP_STEP_DEPTH, (iop_wide_step *)to + span.first);
        }
    }
}

static void widen_x(const slice *s) {
    for (int64_t row = 0; row < s->block->rows; row++)
        widen_steps(s, row, s->first, s->steps, s->scratch->x + row * s->x_bytes / (int64_t)sizeof(float));
}

/* Returns the kernel that reads x as it then is. The product has the first panel. */
static iop_multiply_codes_fn *prepare_x(const slice *s, const iop_code_product *product) {
    const iop_quantised_kernels *q = &s->cpu->quantised;
    if (s->route != WIDE && s->route != NARROW) {
        widen_x(s);
        return q->multiply_floats;
    }
    if (s->route == WIDE && iop_split_x(s->cpu, s->block, 0, s->first, product, s->scratch->x))
        return q->multiply_split;
    round_x(s);
    return s->route == WIDE ? q->multiply_wide : q->multiply_narrow;
}

static void multiply_f32_panels(const slice *s, int64_t column, int64_t columns, iop_panels panels,
                                iop_upcoming upcoming) {
    s->cpu->kernels.multiply_panels(&(iop_product){.heads = 1,
                                                   .rows = s->block->rows,
                                                   .columns = columns,
                                                   .depth = depth_of(s, s->first, s->steps),
                                                   .a = s->scratch->x,
                                                   .a_stride = s->x_bytes / (int64_t)sizeof(float),
                                                   .c = s->scratch->sums + column,
                                                   .c_stride = IOP_GEMM_SUM_STRIDE,
                                                   .b_dtype = IOP_F32,
                                                   .accumulate = true,
                                                   .panels = panels,
                                                   .upcoming = upcoming});
}

static void multiply_irregular(const slice *s, int64_t column) {
    const iop_kernels *k = &s->cpu->kernels;
    const iop_gemm_block *block = s->block;
    const int64_t depth = depth_of(s, s->first, s->steps);
    float values[IOP_PANEL_COLUMNS][IRREGULAR_DEPTH];
    const void *rows[IOP_PANEL_COLUMNS];
    for (int64_t i = 0; i < IOP_PANEL_COLUMNS; i++) {
        rows[i] = values[iop_min(i, block->columns - column - 1)];
        if (column + i < block->columns)
            iop_dequantise_row(k, block->weight, block->matrix, block->first_column + column + i,
                               s->first * IOP_STEP_DEPTH, depth, values[i]);
    }
    multiply_f32_panels(s, column, IOP_PANEL_COLUMNS,
                        iop_pack_panels(k, IOP_F32, depth, IOP_PANEL_COLUMNS, rows, s->scratch->panels),
                        (iop_upcoming){0});
}

/* Panels are multiplied once a register tile's worth has been decoded. */
static void multiply_decoded(const slice *s, int64_t column, const iop_code_panel *panel, int64_t next_panel_bytes) {
    const int64_t plane = s->steps * IOP_STEP_DEPTH / IOP_PANEL_DEPTH * IOP_PANEL_STEP;
    const int64_t most = s->cpu->kernels.tile_panels, before = column / IOP_PANEL_COLUMNS % most;
    const iop_panels decoded = {s->scratch->panels, IOP_PANEL_PLANES * plane, plane, false};
    iop_panels last = decoded;
    last.data = (float *)decoded.data + before * decoded.panel_stride;
    s->cpu->quantised.decode_panel(panel, s->steps, &last);
    if (before + 1 < most && column + IOP_PANEL_COLUMNS < s->block->columns) return;
    const void *runs[2 * IOP_PANEL_PLANES];
    const int64_t count = next_panel_bytes ? most * IOP_PANEL_PLANES : 0;
    for (int64_t i = 0; i < count; i++)
        runs[i] =
            panel->codes + i % IOP_PANEL_PLANES * panel->plane_bytes + (1 + i / IOP_PANEL_PLANES) * next_panel_bytes;
    multiply_f32_panels(s, column - before * IOP_PANEL_COLUMNS, (before + 1) * IOP_PANEL_COLUMNS, decoded,
                        (iop_upcoming){runs, count, s->steps * iop_quarter_bytes(panel->format)});
}

/* How far on the codes lie that follow this panel's: the next panel, or the first of the next slice. 0 if none do. */
static int64_t bytes_to_next(const slice *s, const iop_code_layout *layout, int64_t column) {
    const iop_weight *weight = s->block->weight;
    if (column + IOP_PANEL_COLUMNS < s->block->columns) return layout->panel_bytes;
    if (!weight->packed || s->route == DECODED || is_last(s)) return 0;
    return s->steps * iop_quarter_bytes(weight->format) - column / IOP_PANEL_COLUMNS * layout->panel_bytes;
}

static void multiply_slice(const slice *s) {
    const iop_gemm_block *block = s->block;
    iop_panel_source source;
    iop_open_panels(&source, s->cpu, block->weight, block->matrix);
    iop_code_product product = {.b = iop_panel_at(&source, block->first_column, s->first, s->steps),
                                .rows = block->rows,
                                .steps = s->steps,
                                .a = s->scratch->x,
                                .a_bytes = s->x_bytes,
                                .c_stride = IOP_GEMM_SUM_STRIDE};
    iop_multiply_codes_fn *multiply = prepare_x(s, &product);
    for (int64_t column = 0; column < block->columns; column += IOP_PANEL_COLUMNS) {
        if (column > 0 && block->weight->packed) {
            product.b.codes += source.layout.panel_bytes;
            iop_skip_groups(&product.b, source.layout.groups);
        } else if (column > 0) {
            product.b = iop_panel_at(&source, block->first_column + column, s->first, s->steps);
        }
        product.next_panel_bytes = bytes_to_next(s, &source.layout, column);
        product.c = s->scratch->sums + column;
        /* The kernels prefetch the scales that follow their own, which those of a part of the depth do not. */
        if (source.layout.groups > 1 && (s->first > 0 || !is_last(s)) && column + IOP_PANEL_COLUMNS < block->columns)
            iop_prefetch_groups(&product.b, source.layout.groups, s->steps);
        if (s->route == DECODED)
            multiply_decoded(s, column, &product.b, product.next_panel_bytes);
        else
            multiply(&product);
    }
}

void iop_multiply_quantised(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    for (int64_t row = 0; row < block->rows; row++)
        memset(scratch->sums + row * IOP_GEMM_SUM_STRIDE, 0,
               (size_t)iop_round_up(block->columns, IOP_PANEL_COLUMNS) * sizeof(float));
    slice s = {.cpu = cpu, .block = block, .scratch = scratch, .route = route_of(cpu, block)};
    const int64_t steps = iop_ceil_div(block->weight->columns, IOP_STEP_DEPTH), most = slice_steps(s.route, block);
    for (; s.first < steps; s.first += most) {
        s.steps = iop_min(most, steps - s.first);
        s.x_bytes = s.steps * x_step_bytes(s.route) + ROW_PADDING_BYTES;
        if (s.route != IRREGULAR) {
            multiply_slice(&s);
            continue;
        }
        widen_x(&s);
        for (int64_t column = 0; column < block->columns; column += IOP_PANEL_COLUMNS)
            multiply_irregular(&s, column);
    }
}
