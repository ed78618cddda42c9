#include "counting_kernels.h"

#include "cpu/driver.h"
#include "isa.h"

/* How many times faster than f32 vectors an engine multiplies. */
#define WORD_SPEEDUP 2
#define TILE_SPEEDUP 16

tally counted;
static double engine_speedup;

static void count_values(int64_t values) {
    counted.work += (double)values;
}

static void count_product(int64_t rows, int64_t b_values, int64_t b_bytes, double speedup) {
    counted.multiply_adds += (double)(rows * b_values);
    counted.work += (double)b_bytes + (double)(rows * b_values) / (IOP_PRODUCTS_PER_BYTE * speedup);
}

/* Defines a kernel that only counts this many values. */
#define COUNTER(name, values, ...)                                                                                     \
    static void name(__VA_ARGS__) {                                                                                    \
        count_values(values);                                                                                          \
    }

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

/* clang-format off */
COUNTER(widen, n, int32_t dtype, int64_t n, const void *from, float *to)
COUNTER(narrow, n, int32_t dtype, int64_t n, const float *from, void *to)
COUNTER(quantize, n, int32_t dtype, int64_t n, const float *from, float scale, void *to)
COUNTER(copy_rows, count * bytes / 2, int64_t count, const void *const *rows, int64_t bytes, char *to,
        int64_t stride)
COUNTER(scale, n, int64_t n, float factor, float *x)
COUNTER(blend, n, int64_t n, float alpha, const float *x, float beta, float *y)
COUNTER(activate, n, int32_t activation, float alpha, float limit, int64_t n, float *gate, const float *up)
COUNTER(combine, combination->n, const iop_combination *combination)
COUNTER(rms_norm, norm->rows * norm->length, const iop_norm *norm)
COUNTER(rope, rotation->heads * rotation->size, const iop_rotation *rotation)
COUNTER(finish_bypass, 0, void)
COUNTER(reorder, n, int32_t dtype, int64_t n, float *x)
COUNTER(sigmoid, n, int64_t n, float *x)
COUNTER(pack_panel, depth * IOP_PANEL_COLUMNS, int32_t dtype, int64_t depth, const void *const *rows,
        const iop_panels *panels)

COUNTER(round_wide, steps * IOP_STEP_DEPTH, int64_t steps, const float *x, iop_wide_step *to)
COUNTER(round_narrow, steps * IOP_STEP_DEPTH, int32_t format, int64_t steps, const float *x, iop_narrow_step *to)
COUNTER(pack_codes, bytes * IOP_PANEL_COLUMNS, int64_t bytes, const void *const *rows, int64_t ahead,
        const iop_code_panel *panel)
COUNTER(decode_panel, steps * IOP_STEP_DEPTH * IOP_PANEL_COLUMNS, const iop_code_panel *panel, int64_t steps,
        const iop_panels *to)

COUNTER(pair_row, n, int32_t dtype, int64_t n, const void *from, void *to)
COUNTER(pair_columns, depth * IOP_PANEL_COLUMNS, int32_t dtype, int64_t depth, const void *const *columns, void *panel,
        const iop_upcoming *upcoming)
COUNTER(expand_codes, steps * IOP_STEP_DEPTH * IOP_PANEL_COLUMNS, const iop_code_panel *codes, int64_t steps,
        void *panel, const iop_upcoming *upcoming)
/* clang-format on */

/* The drivers branch on what the next few give back, so they give what ordinary data would. */

static float max_magnitude(int64_t n, const float *x) {
    count_values(n);
    return 1;
}

static float quad_row(int32_t dtype, int64_t n, const void *from, void *to) {
    count_values(n);
    return 1;
}

static void pair_rows(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, void *panels,
                      int64_t panel_bytes, const iop_upcoming *upcoming) {
    count_values(depth * columns);
    for (int64_t panel = 0; panel * IOP_PANEL_COLUMNS < columns; panel++)
        memset((char *)panels + panel * panel_bytes, 0, (size_t)(depth / IOP_PAIR_DEPTH * IOP_STEP_BYTES));
}

static void mask_scores(int64_t rows, float *scores, const uint64_t *masks, float *largest) {
    count_values(rows * IOP_KEY_TILE);
    for (int64_t row = 0; row < rows; row++)
        largest[row] = masks[row] ? 0 : -INFINITY;
}

static void exponentiate(int64_t rows, float *scores, const float *shifts, float *sums) {
    count_values(rows * IOP_KEY_TILE);
    for (int64_t row = 0; row < rows; row++)
        sums[row] = 1;
}

static void multiply(const iop_product *p) {
    const int64_t values = p->heads * p->columns * p->depth;
    count_product(p->rows, values, values * iop_element_bytes(p->b_dtype), 1);
}

static void multiply_codes(const iop_code_product *p) {
    const int64_t values = p->steps * IOP_STEP_DEPTH * IOP_PANEL_COLUMNS;
    count_product(p->rows, values, iop_code_bytes(p->b.format, values), 1);
}

static void multiply_pairs(const iop_word_product *p) {
    count_product(p->rows, p->columns * p->steps * IOP_PAIR_DEPTH, p->columns * p->steps * IOP_LINE_BYTES,
                  engine_speedup);
}

static void multiply_quads(const iop_word_product *p) {
    count_product(p->rows, p->columns * p->steps * IOP_QUAD_DEPTH, p->columns * p->steps * IOP_LINE_BYTES,
                  2 * engine_speedup);
}

static void weigh_pairs(const iop_word_product *scores, const iop_weighing *weighing) {
    multiply_pairs(scores);
    count_values(scores->rows * scores->columns);
}

/* NOLINTEND(misc-unused-parameters) */

static void count_in_engine(iop_word_engine *engine, iop_multiply_words_fn *counter) {
    if (engine->multiply) engine->multiply = counter;
    engine->begin = engine->end = NULL;
}

static void count_in_words(iop_word_kernels *w) {
    count_in_engine(&w->pairs, multiply_pairs);
    count_in_engine(&w->quads, multiply_quads);
    if (w->weigh_pairs) w->weigh_pairs = weigh_pairs;
    w->pair_row = pair_row;
    w->pair_columns = pair_columns;
    w->pair_rows = pair_rows;
    w->pair_codes = w->quad_codes = expand_codes;
    w->quad_row = quad_row;
}

static void count_in_floats(iop_kernels *k) {
    k->widen = widen;
    k->narrow = narrow;
    k->quantize = quantize;
    k->copy_rows = copy_rows;
    k->max_magnitude = max_magnitude;
    k->scale = k->softcap = scale;
    k->blend = blend;
    k->activate = activate;
    if (k->combine) k->combine = combine;
    k->rms_norm = rms_norm;
    k->rope = rope;
    k->finish_bypass = finish_bypass;
    k->pack_panel = pack_panel;
    k->multiply_panels = k->multiply_rows = k->multiply_transposed = multiply;
    k->reorder = reorder;
    k->mask_scores = mask_scores;
    k->exponentiate = exponentiate;
    k->sigmoid = sigmoid;
}

static void count_in_codes(iop_quantised_kernels *q) {
    q->round_wide = round_wide;
    q->round_narrow = round_narrow;
    q->pack_codes = pack_codes;
    q->decode_panel = decode_panel;
    q->multiply_floats = q->multiply_wide = q->multiply_narrow = q->sum_wide = multiply_codes;
    q->split_span = NULL;
}

void use_counting_kernels(iop_cpu *cpu, uint32_t features) {
    iop_kernels_init(&cpu->kernels, features);
    iop_quantised_kernels_init(&cpu->quantised, features);
    cpu->kernels.vectors_name = "counted";
    engine_speedup = features & IOP_FEATURE_AMX ? TILE_SPEEDUP : WORD_SPEEDUP;
    count_in_floats(&cpu->kernels);
    count_in_words(&cpu->kernels.words);
    count_in_codes(&cpu->quantised);
}
