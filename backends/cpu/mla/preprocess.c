#include "cpu/mla/preprocess.h"

#include "cpu/cache_rows.h"
#include "cpu/packing.h"

#define ENGINE_BATCH_TOKENS INT64_C(256) /* with fewer, an engine would wait for the weights */

static int64_t even_batch(const iop_mla_preprocessing *p) {
    const int64_t tokens = p->a->x.shape[0];
    return iop_ceil_div(tokens, iop_ceil_div(tokens, p->batch_tokens));
}

static void take_projection(const iop_mla_preprocessing *all, iop_arena *shared, iop_mla_projection *p) {
    const iop_cpu *cpu = iop_cpu_of(all->call);
    const iop_mla_preprocess_args *a = all->a;
    const int64_t tokens = all->batch_tokens, depth = p->weight->columns;
    const iop_gemm_input input = {a->quant_mode ? IOP_I8 : a->x.dtype, a->activations};
    p->method = iop_gemm_method_for(cpu, p->weight, input, even_batch(all));
    p->operand =
        iop_operand_for(cpu, p->method, iop_take(shared, tokens * iop_operand_row_bytes(cpu, depth), 1), tokens, depth);
    p->codes = iop_take(shared, a->quant_mode ? tokens * depth : 0, 1);
    p->steps = iop_take_floats(shared, tokens);
    p->stride = iop_round_up(p->weight->rows, 2 * IOP_PANEL_COLUMNS) + IOP_PANEL_COLUMNS;
    p->result = iop_take_floats(shared, tokens * p->stride);
}

static iop_mla_preprocessing start_preprocessing(const iop_call *call) {
    const iop_mla_preprocess_args *a = call->args;
    iop_mla_preprocessing p = {
        .call = call,
        .a = a,
        .k = iop_kernels_of(call),
        .rank = iop_present(&a->q_norm) ? a->q_norm.shape[0] : 0,
        .latent = a->kv_norm.shape[0],
        .rotary = a->rope_cache.shape[2] * a->rope_cache.shape[3],
        .down = {.weight = iop_weight_of(&a->w_down),
                 .bias = &a->w_down_bias,
                 .input_scale = &a->x_scale,
                 .input_offset = &a->x_offset},
        .up = {.weight = iop_weight_of(&a->w_up),
               .bias = &a->w_up_bias,
               .input_scale = &a->q_scale,
               .input_offset = &a->q_offset},
    };
    p.plain = p.up.weight->rows / a->q_heads - p.rotary;
    const int64_t tokens =
        iop_min(iop_has_engines(iop_cpu_of(call)) ? ENGINE_BATCH_TOKENS : IOP_GEMM_MAX_ROWS, a->x.shape[0]);
    p.batch_tokens = tokens;
    p.absorption_method = iop_mla_absorption_method(&p, even_batch(&p));
    iop_arena shared = {call->workspace, 0};
    take_projection(&p, &shared, &p.down);
    take_projection(&p, &shared, &p.up);
    p.angles = iop_take_floats(&shared, tokens * p.rotary);
    p.rotated = iop_take(&shared, tokens, sizeof(bool));
    p.shared_bytes = shared.used;
    return p;
}

static int64_t longest_input(const iop_mla_preprocessing *p) {
    return iop_max(p->a->x.shape[1], p->rank);
}

static iop_gemm_scratch take_gemm_scratch(const iop_mla_preprocessing *p, iop_arena *arena) {
    return iop_take_gemm_scratch(iop_cpu_of(p->call), arena, p->batch_tokens, longest_input(p));
}

/* Two rows of any of a token's lengths. */
typedef struct row_buffers {
    float *first;
    float *second;
} row_buffers;

static row_buffers take_row_buffers(const iop_mla_preprocessing *p, iop_arena *arena) {
    const int64_t length = iop_max(longest_input(p), p->latent);
    row_buffers b;
    b.first = iop_take_floats(arena, length);
    b.second = iop_take_floats(arena, length);
    return b;
}

void iop_mla_saturate(int64_t n, const float *values, float factor, float divisor, float offset, int8_t *codes) {
    const float rounder = 0x1.8p23f; /* adding it rounds to an integer, which is left in the low bits */
    for (int64_t i = 0; i < n; i++) {
        float value = values[i] * factor / divisor + offset;
        value = value == value ? value : 0; /* NOLINT(misc-redundant-expression): unlike isnan, this vectorises */
        value = value > -128 ? value : -128;
        value = value < 127 ? value : 127;
        codes[i] = (int8_t)(uint8_t)iop_f32_bits(value + rounder);
    }
}

/* A row with a value that is not finite gets a step of NaN, which spoils its results and no others. */
static void quantize_input(const iop_mla_preprocessing *p, const iop_mla_projection *projection, int64_t index,
                           float *buffer) {
    const int64_t n = projection->weight->columns;
    p->k->widen(projection->input.dtype, n, iop_row_of(&projection->input, index), buffer);
    uint32_t unordered = 0;
    for (int64_t i = 0; i < n; i++)
        unordered |= (iop_f32_bits(buffer[i]) & INT32_MAX) > iop_f32_bits(INFINITY);
    const bool per_token = p->a->quant_mode == IOP_QUANT_PER_TOKEN;
    const float step =
        per_token ? p->k->max_magnitude(n, buffer) / IOP_I8_MAX : iop_float_at(projection->input_scale, 0);
    const float offset = iop_present(projection->input_offset) ? iop_float_at(projection->input_offset, 0) : 0;
    iop_mla_saturate(n, buffer, 1, step, offset, projection->codes + index * n);
    projection->steps[index] = unordered ? NAN : per_token ? step : 1;
}

/* The input as the projection's products read it. */
static iop_rows rows_read(const iop_mla_preprocessing *p, const iop_mla_projection *projection) {
    return p->a->quant_mode ? (iop_rows){projection->codes, projection->weight->columns, IOP_I8} : projection->input;
}

static void prepare_input(const iop_mla_preprocessing *p, const iop_mla_projection *projection, int64_t index,
                          float *buffer) {
    if (p->a->quant_mode) quantize_input(p, projection, index, buffer);
    const iop_rows rows = rows_read(p, projection);
    if (projection->operand.engine) iop_convert_row(&projection->operand, index, rows.dtype, iop_row_of(&rows, index));
}

static void prepare_x(void *job, int64_t index, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    iop_arena arena = iop_scratch_of(p->call, p->shared_bytes, worker);
    prepare_input(p, &p->down, index, take_row_buffers(p, &arena).first);
}

static void project(const iop_mla_preprocessing *p, const iop_mla_projection *projection, const iop_product_plan *plan,
                    int64_t task, int32_t worker) {
    const bool quantised = p->a->quant_mode != IOP_QUANT_NONE;
    iop_arena arena = iop_scratch_of(p->call, p->shared_bytes, worker);
    const iop_gemm_scratch scratch = take_gemm_scratch(p, &arena);
    iop_span rows;
    iop_gemm_block block = iop_product_block(plan, task, &rows);
    const iop_rows input = rows_read(p, projection);
    const void *list[IOP_GEMM_MAX_ROWS];
    iop_set_block_rows(&block, &input, &projection->operand, rows.first, list);
    block.activations = quantised ? IOP_ACTIVATIONS_INT8 : p->a->activations;
    block.sum_bias = projection->bias->data;
    iop_gemm(iop_cpu_of(p->call), &block, &scratch);
    for (int64_t row = 0; quantised && row < rows.count; row++)
        p->k->scale(block.columns, projection->steps[rows.first + row], scratch.sums + row * IOP_GEMM_SUM_STRIDE);
    iop_copy_sums(&block, scratch.sums, projection->result + rows.first * projection->stride, projection->stride);
}

static void project_down(void *job, int64_t task, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    project(p, &p->down, &p->down.plan, task, worker);
}

static void project_up(void *job, int64_t task, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    if (task < p->late.tasks)
        project(p, &p->down, &p->late, task, worker);
    else
        project(p, &p->up, &p->up.plan, task - p->late.tasks, worker);
}

static void find_angles(const iop_mla_preprocessing *p, int64_t index) {
    const iop_mla_preprocess_args *a = p->a;
    const int64_t token = p->batch.first + index, pairs = p->rotary / 2;
    float *angles = p->angles + index * p->rotary;
    const int64_t position = iop_present(&a->positions) ? iop_index_at(&a->positions, token) : 0;
    p->rotated[index] = position >= 0;
    if (iop_present(&a->cos)) {
        p->k->widen(a->cos.dtype, pairs, iop_at(&a->cos, token * a->cos.strides[0]), angles);
        p->k->widen(a->sin.dtype, pairs, iop_at(&a->sin, token * a->sin.strides[0]), angles + pairs);
    } else if (position >= 0) {
        p->k->widen(a->cos_sin_table.dtype, p->rotary,
                    iop_at(&a->cos_sin_table, position * a->cos_sin_table.strides[0]), angles);
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): written through the rows */
void iop_mla_rotate(const iop_mla_preprocessing *p, int64_t index, float *values) {
    const float *cos = p->angles + index * p->rotary;
    const iop_rows head = {values, 0, IOP_F32};
    const iop_rotation rotation = {.heads = 1,
                                   .size = p->rotary,
                                   .pairs = p->rotary / 2,
                                   .x = head,
                                   .out = head,
                                   .cos = cos,
                                   .sin = cos + p->rotary / 2,
                                   .style = p->a->style};
    if (p->rotated[index]) p->k->rope(&rotation);
}

static void normalize(const iop_mla_preprocessing *p, iop_rows row, const iop_tensor *weight, const iop_tensor *bias,
                      const row_buffers *b) {
    iop_norm norm = {.rows = 1, .length = weight->shape[0], .x = row, .out = row, .eps = (float)p->a->eps};
    norm.weight = iop_floats_of(p->k, weight, 0, norm.length, b->first);
    if (bias && iop_present(bias)) norm.bias = iop_floats_of(p->k, bias, 0, norm.length, b->second);
    p->k->rms_norm(&norm);
}

static void store_if_wanted(const iop_kernels *k, const iop_tensor *out, int64_t token, const float *values) {
    if (iop_present(out)) k->narrow(out->dtype, out->shape[1], values, iop_at(out, token * out->strides[0]));
}

/* An NZ cache's pieces stand for heads, which share the one scale. */
static void store_in_cache(const iop_kernels *k, const iop_tensor *cache, iop_tensor scale, int64_t slot,
                           const iop_rows *row) {
    scale.strides[0] = 0;
    if (slot >= 0) iop_store_slot(k, &(iop_rows){row->data, cache->shape[3], IOP_F32}, cache, &scale, slot, NULL);
}

static void finish_key(const iop_mla_preprocessing *p, int64_t index, int32_t worker) {
    const iop_mla_preprocess_args *a = p->a;
    iop_arena arena = iop_scratch_of(p->call, p->shared_bytes, worker);
    const row_buffers b = take_row_buffers(p, &arena);
    const int64_t token = p->batch.first + index, slot = iop_index_at(&a->slots, token);
    float *key = p->down.result + index * p->down.stride + (a->kv_first ? 0 : p->rank);
    const iop_rows latent = {key, 0, IOP_F32}, k_rope = {key + p->latent, 0, IOP_F32};
    normalize(p, latent, &a->kv_norm, NULL, &b);
    iop_mla_rotate(p, index, k_rope.data);
    store_if_wanted(p->k, &a->latent, token, latent.data);
    store_if_wanted(p->k, &a->k_rope, token, k_rope.data);
    store_in_cache(p->k, &a->latent_cache, a->latent_scale, slot, &latent);
    store_in_cache(p->k, &a->rope_cache, (iop_tensor){0}, slot, &k_rope);
}

static void finish_token(void *job, int64_t index, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    const iop_mla_preprocess_args *a = p->a;
    find_angles(p, index);
    if (!p->late.tasks) finish_key(p, index, worker);
    iop_arena arena = iop_scratch_of(p->call, p->shared_bytes, worker);
    const row_buffers b = take_row_buffers(p, &arena);
    if (p->rank) {
        const iop_rows compressed = {iop_row_of(&p->up.input, index), 0, IOP_F32};
        normalize(p, compressed, &a->q_norm, &a->q_norm_bias, &b);
        store_if_wanted(p->k, &a->q_compressed, p->batch.first + index, compressed.data);
    }
    prepare_input(p, &p->up, index, b.first);
}

static void finish_head_or_key(void *job, int64_t task, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    if (task < p->a->q_heads)
        iop_mla_finish_head(job, task, worker);
    else
        finish_key(p, task - p->a->q_heads, worker);
}

static void put_off_key_panels(iop_mla_preprocessing *p) {
    const iop_product_plan down = p->down.plan;
    p->late.tasks = 0;
    if (!iop_is_cut_in_panels(&down) || !iop_can_cut_in_panels(&p->up.plan)) return;
    const int64_t all = down.weight->rows, panels = iop_ceil_div(all, IOP_PANEL_COLUMNS);
    const int64_t spare = panels % iop_useful_threads(p->call, down.work);
    const int64_t edge = (p->a->kv_first ? spare : panels - spare) * IOP_PANEL_COLUMNS;
    const iop_span left = {0, edge}, right = {edge, all - edge}, late = p->a->kv_first ? left : right;
    if (spare == 0 || spare == panels || late.count > p->latent + p->rotary) return;
    p->down.plan = iop_cut_in_panels(p->call, &down, p->a->kv_first ? right : left, NULL);
    p->late = iop_cut_in_panels(p->call, &down, late, NULL);
    p->up.plan = iop_cut_in_panels(p->call, &p->up.plan, (iop_span){0, p->up.weight->rows}, &p->late);
}

iop_status iop_cpu_mla_preprocess_query(const iop_call *call, iop_op_info *info) {
    const iop_mla_preprocessing p = start_preprocessing(call);
    iop_arena products = {0}, tokens = {0}; /* the phases take turns at the same scratch */
    take_gemm_scratch(&p, &products);
    take_row_buffers(&p, &tokens);
    const iop_word_engine *engine = p.down.operand.engine ? p.down.operand.engine : p.up.operand.engine;
    if (!engine) engine = iop_engine_of(iop_cpu_of(call), p.absorption_method);
    return iop_answer_for(call, info, "mla_preprocess", engine, p.shared_bytes,
                          iop_max(iop_max(products.used, tokens.used), iop_mla_head_scratch_bytes(&p)));
}

iop_status iop_cpu_mla_preprocess(const iop_call *call, iop_op_info *info) {
    (void)info;
    iop_mla_preprocessing p = start_preprocessing(call);
    const iop_tensor *x = &p.a->x;
    const int64_t tokens = x->shape[0], each = even_batch(&p);
    for (; p.batch.first < tokens; p.batch.first += each) {
        p.batch.count = iop_min(each, tokens - p.batch.first);
        p.down.input = p.up.input = (iop_rows){iop_at(x, p.batch.first * x->strides[0]), x->strides[0], x->dtype};
        if (p.rank)
            p.up.input = (iop_rows){p.down.result + (p.a->kv_first ? p.latent + p.rotary : 0), p.down.stride, IOP_F32};
        p.down.plan = iop_plan_product(call, p.down.weight, p.down.method, p.batch.count);
        p.up.plan = iop_plan_product(call, p.up.weight, p.up.method, p.batch.count);
        put_off_key_panels(&p);
        if (iop_present(&p.a->w_uk_t))
            p.absorption = iop_plan_product(call, iop_weight_of(&p.a->w_uk_t), p.absorption_method, p.batch.count);
        const iop_phase phases[] = {{prepare_x, p.a->quant_mode || p.down.operand.engine ? p.batch.count : 0},
                                    {project_down, p.down.plan.tasks},
                                    {finish_token, p.batch.count},
                                    {project_up, p.late.tasks + p.up.plan.tasks},
                                    {finish_head_or_key, p.a->q_heads + (p.late.tasks ? p.batch.count : 0)}};
        iop_run_phases(call, iop_useful_threads(call, p.down.plan.work + p.up.plan.work), &p, phases,
                       IOP_COUNT(phases));
    }
    return IOP_OK;
}
