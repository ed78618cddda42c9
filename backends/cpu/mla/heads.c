/* A query head's rope, and its absorption: the product of its plain values with w_uk, or with w_uk_t. */
#include "cpu/mla/preprocess.h"

#define FEW_ROWS 6                               /* that wait on memory rather than on arithmetic */
#define PAIRED_DEPTH (INT64_C(2) * IOP_KEY_TILE) /* bf16 values in the room of IOP_KEY_TILE floats */

typedef struct buffers {
    float *plain; /* [batch, IOP_KEY_TILE] */
    float *sums;  /* [batch, sum_stride] */
    char *padded; /* rows of w_uk, if they are not whole sixteens or an engine reads them */
} buffers;

static int64_t sum_stride(const iop_mla_preprocessing *p) {
    return iop_round_up(p->latent, IOP_PANEL_COLUMNS) + IOP_PANEL_COLUMNS;
}

static buffers take_buffers(const iop_mla_preprocessing *p, iop_arena *arena) {
    const int64_t tokens = p->batch_tokens;
    buffers b;
    b.plain = iop_take_floats(arena, tokens * IOP_KEY_TILE);
    b.sums = iop_take_floats(arena, tokens * sum_stride(p));
    b.padded = iop_take(arena, IOP_KEY_TILE * sum_stride(p), sizeof(float));
    return b;
}

static void *take_operand(const iop_mla_preprocessing *p, iop_arena *arena) {
    return iop_take(arena, p->batch_tokens * iop_operand_row_bytes(iop_cpu_of(p->call), p->plain), 1);
}

static iop_gemm_scratch take_gemm_scratch(const iop_mla_preprocessing *p, iop_arena *arena) {
    return iop_take_gemm_scratch(iop_cpu_of(p->call), arena, p->batch_tokens, p->plain);
}

iop_gemm_method iop_mla_absorption_method(const iop_mla_preprocessing *p, int64_t tokens) {
    const iop_cpu *cpu = iop_cpu_of(p->call);
    const iop_mla_preprocess_args *a = p->a;
    if (iop_present(&a->w_uk_t))
        return iop_gemm_method_for(cpu, iop_weight_of(&a->w_uk_t), (iop_gemm_input){.dtype = a->x.dtype}, tokens);
    const bool paired = iop_present(&a->w_uk) && iop_may_pair(cpu, a->x.dtype) && iop_may_pair(cpu, a->w_uk.dtype) &&
                        (cpu->batch_invariant || tokens >= p->k->words.pairs.least_rows);
    return paired ? IOP_GEMM_PAIRS : IOP_GEMM_STORED;
}

int64_t iop_mla_head_scratch_bytes(const iop_mla_preprocessing *p) {
    iop_arena stored = {0}, transposed = {0};
    take_buffers(p, &stored);
    take_gemm_scratch(p, &transposed);
    take_operand(p, &transposed);
    return iop_max(stored.used, transposed.used);
}

static float *head_of(const iop_mla_preprocessing *p, int64_t index, int64_t head) {
    return p->up.result + index * p->up.stride + head * (p->plain + p->rotary);
}

/* The rows of w_uk that are read at `count` turns from `first`. Turns run on into the next head, if there is one. */
static void find_rows(const iop_tensor *w_uk, int64_t head, int64_t first, int64_t count, const void **rows) {
    const int64_t bytes = iop_element_bytes(w_uk->dtype), height = w_uk->shape[1];
    for (int64_t i = 0, turn = first; i < count; i++, turn++) {
        if (turn == height) {
            head = iop_min(head + 1, w_uk->shape[0] - 1);
            turn = 0;
        }
        rows[i] = (const char *)w_uk->data +
                  (head * w_uk->strides[0] + iop_row_read_at(turn, height) * w_uk->strides[1]) * bytes;
    }
}

static void gather_plain(const iop_mla_preprocessing *p, int64_t head, int64_t first, int64_t depth, float *to) {
    int32_t order[IOP_KEY_TILE];
    for (int64_t i = 0; i < depth; i++)
        order[i] = (int32_t)iop_row_read_at(first + i, p->plain);
    for (int64_t index = 0; index < p->batch.count; index++, to += IOP_KEY_TILE) {
        const float *plain = head_of(p, index, head);
        for (int64_t i = 0; i < depth; i++)
            to[i] = plain[order[i]];
    }
}

/* To where they are whole sixteens, and share no cache sets. */
static void copy_rows(const iop_mla_preprocessing *p, int64_t depth, const void **rows, char *to) {
    const int64_t bytes = iop_element_bytes(p->a->w_uk.dtype), padding = -p->latent & (IOP_PANEL_COLUMNS - 1);
    for (int64_t i = 0; i < depth; i++, to += sum_stride(p) * bytes) {
        rows[i] = memcpy(to, rows[i], (size_t)(p->latent * bytes));
        if (padding) memset(to + p->latent * bytes, 0, (size_t)(padding * bytes));
    }
}

/* Adds the rows of w_uk that are read at `depth` turns from `first`. */
static void absorb_rows(const iop_mla_preprocessing *p, const buffers *b, int64_t head, int64_t first, int64_t depth) {
    const iop_tensor *w_uk = &p->a->w_uk;
    const bool streamed = p->batch.count <= FEW_ROWS && p->latent % IOP_PANEL_COLUMNS == 0;
    const void *rows[2 * IOP_KEY_TILE];
    find_rows(w_uk, head, first, depth, rows);
    find_rows(w_uk, head, first + depth, streamed ? IOP_STREAMS : depth, rows + depth);
    gather_plain(p, head, first, depth, b->plain);
    iop_product product = {.heads = 1,
                           .rows = p->batch.count,
                           .columns = iop_round_up(p->latent, IOP_PANEL_COLUMNS),
                           .depth = depth,
                           .a = b->plain,
                           .a_stride = IOP_KEY_TILE,
                           .c = b->sums,
                           .c_stride = sum_stride(p),
                           .b_dtype = w_uk->dtype,
                           .accumulate = first > 0,
                           .b_rows = rows};
    if (!streamed) {
        copy_rows(p, depth, rows, b->padded);
        product.upcoming = (iop_upcoming){rows + depth, depth, p->latent * iop_element_bytes(w_uk->dtype)};
        p->k->multiply_rows(&product);
        return;
    }
    for (int64_t done = 0; done < depth; done += IOP_STREAMS, product.a += IOP_STREAMS, product.b_rows += IOP_STREAMS) {
        product.depth = iop_min(IOP_STREAMS, depth - done);
        product.ahead = product.b_rows + IOP_STREAMS;
        p->k->multiply_rows(&product);
        product.accumulate = true;
    }
}

/* Adds `depth` rows of w_uk from `first`, on the engine. */
static void absorb_pairs(const iop_mla_preprocessing *p, const buffers *b, int64_t head, int64_t first, int64_t depth) {
    const iop_word_kernels *w = &p->k->words;
    const iop_tensor *w_uk = &p->a->w_uk;
    const int64_t steps = iop_ceil_div(depth, IOP_PAIR_DEPTH);
    const void *rows[PAIRED_DEPTH] = {0};
    for (int64_t i = 0; i < depth; i++)
        rows[i] = iop_at(w_uk, head * w_uk->strides[0] + (first + i) * w_uk->strides[1]);
    iop_word_session session;
    const iop_word_product product = {.rows = p->batch.count,
                                      .columns = iop_round_up(p->latent, IOP_PANEL_COLUMNS),
                                      .steps = steps,
                                      .a = b->plain,
                                      .a_bytes = IOP_KEY_TILE * (int64_t)sizeof(float),
                                      .b = b->padded,
                                      .panel_bytes = steps * IOP_STEP_BYTES,
                                      .c = b->sums,
                                      .c_stride = sum_stride(p),
                                      .accumulate = first > 0,
                                      .session = &session};
    for (int64_t index = 0; index < p->batch.count; index++)
        w->pair_row(IOP_F32, depth, head_of(p, index, head) + first, b->plain + index * IOP_KEY_TILE);
    for (int64_t step = 0; step < steps; step++) {
        const int64_t done = step * IOP_PAIR_DEPTH,
                      ahead = iop_max(0, iop_min(IOP_PAIR_DEPTH, depth - done - IOP_PAIR_DEPTH));
        const iop_upcoming next = {rows + done + IOP_PAIR_DEPTH, ahead, p->latent * iop_element_bytes(w_uk->dtype)};
        w->pair_rows(w_uk->dtype, IOP_PAIR_DEPTH, p->latent, rows + done, b->padded + step * IOP_STEP_BYTES,
                     product.panel_bytes, &next);
    }
    iop_begin_session(&w->pairs, &session);
    w->pairs.multiply(&product);
    iop_end_session(&w->pairs, &session);
}

static void *place_in(const iop_tensor *out, int64_t token, int64_t head) {
    return iop_at(out, token * out->strides[0] + head * out->strides[1]);
}

static void store_latent(const iop_mla_preprocessing *p, int64_t index, int64_t head, iop_span columns,
                         const float *sums) {
    const iop_mla_preprocess_args *a = p->a;
    char *to = (char *)place_in(&a->q_latent, p->batch.first + index, head) +
               columns.first * iop_element_bytes(a->q_latent.dtype);
    if (iop_present(&a->q_latent_scale))
        iop_mla_saturate(columns.count, sums, iop_float_at(&a->q_latent_scale, head), 1, 0, (int8_t *)to);
    else
        p->k->narrow(a->q_latent.dtype, columns.count, sums, to);
}

static void absorb(const iop_mla_preprocessing *p, int64_t head, iop_arena *arena) {
    const buffers b = take_buffers(p, arena);
    const bool paired = iop_takes_engine(p->absorption_method);
    const int64_t most = paired ? PAIRED_DEPTH : IOP_KEY_TILE;
    for (int64_t first = 0; first < p->plain; first += most)
        (paired ? absorb_pairs : absorb_rows)(p, &b, head, first, iop_min(most, p->plain - first));
    for (int64_t index = 0; index < p->batch.count; index++) {
        float *sums = b.sums + index * sum_stride(p);
        if (!paired) p->k->reorder(p->a->w_uk.dtype, iop_round_up(p->latent, IOP_PANEL_COLUMNS), sums);
        store_latent(p, index, head, (iop_span){0, p->latent}, sums);
    }
}

static void absorb_transposed(const iop_mla_preprocessing *p, int64_t head, iop_arena *arena) {
    const iop_gemm_scratch scratch = take_gemm_scratch(p, arena);
    const iop_operand operand =
        iop_operand_for(iop_cpu_of(p->call), p->absorption_method, take_operand(p, arena), p->batch.count, p->plain);
    for (int64_t index = 0; operand.engine && index < p->batch.count; index++)
        iop_convert_row(&operand, index, IOP_F32, head_of(p, index, head));
    const int64_t tasks = p->absorption.tasks / p->a->q_heads;
    for (int64_t task = head * tasks; task < (head + 1) * tasks; task++) {
        iop_span rows;
        iop_gemm_block block = iop_product_block(&p->absorption, task, &rows);
        const void *list[IOP_GEMM_MAX_ROWS];
        iop_set_block_rows(&block, &(iop_rows){head_of(p, 0, head), p->up.stride, IOP_F32}, &operand, rows.first, list);
        iop_gemm(iop_cpu_of(p->call), &block, &scratch);
        for (int64_t row = 0; row < rows.count; row++)
            store_latent(p, rows.first + row, head, (iop_span){block.first_column, block.columns},
                         scratch.sums + row * IOP_GEMM_SUM_STRIDE);
    }
}

void iop_mla_finish_head(void *job, int64_t head, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    const iop_mla_preprocess_args *a = p->a;
    const bool absorbed = iop_present(&a->q_latent);
    const iop_tensor *out = absorbed ? &a->q_rope : &a->q;
    for (int64_t index = 0; index < p->batch.count; index++) {
        float *values = head_of(p, index, head);
        iop_mla_rotate(p, index, values + p->plain);
        p->k->narrow(out->dtype, out->shape[2], values + (absorbed ? p->plain : 0),
                     place_in(out, p->batch.first + index, head));
    }
    iop_arena arena = iop_scratch_of(p->call, p->shared_bytes, worker);
    if (iop_present(&a->w_uk)) absorb(p, head, &arena);
    if (iop_present(&a->w_uk_t)) absorb_transposed(p, head, &arena);
}
