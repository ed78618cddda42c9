/* A pair is a token and one of its experts. The tokens go in batches, whose pairs are sorted by expert; then one phase
 * runs gate and up with the activation, one runs down, and one adds up each token's pairs in their given order. A task
 * of the first two is a block of one expert's pairs and columns, so the work is even however the tokens choose.
 * Where an engine runs either, a phase before it converts the rows of the experts that have enough of them. */
#include "cpu/moe_tasks.h"
#include "cpu/packing.h"

#define BATCH_FLOATS                                                                                                   \
    (INT64_C(48) << 20) /* bounds the workspace, yet gives each expert enough rows to be worth reading */
#define BATCH_OPERAND_BYTES (INT64_C(96) << 20)
#define LEAST_MEAN_ROWS 2 /* of an expert: below this, hardly any has enough for an engine */
#define TOKENS_CONVERTED_TOGETHER INT64_C(4)

typedef struct stage {
    const iop_weight *weight;
    iop_engine_choice choice;
    int64_t least_rows;  /* with which an expert of this batch takes the engine */
    iop_operand operand; /* the sorted pairs' rows, for those */
    iop_expert_rows *blocks;
    iop_expert_tasks tasks;
    double work;
} stage;

typedef struct mixture {
    const iop_call *call;
    const iop_moe_experts_args *a;
    const iop_kernels *k;
    int64_t top_k;
    int64_t hidden;
    int64_t inner;
    int64_t batch_tokens; /* at most */
    int64_t shared_bytes;

    iop_span batch;
    int64_t *expert_ends;   /* in the sorted pairs */
    int64_t *sorted_tokens; /* for each sorted pair */
    int64_t *places;        /* for each pair as given, its place among the sorted, or -1 */
    float *activated;       /* [sorted pairs, inner] */
    float *results;         /* [sorted pairs, hidden] */
    void *converted;        /* both stages' operands, in turn */
    stage gate_up;
    stage down;
} mixture;

/* From the sizes alone, since the query names the kernel. */
static iop_engine_choice choose_engine(const mixture *m, const iop_weight *weight) {
    const iop_moe_experts_args *a = m->a;
    iop_engine_choice choice =
        iop_choose_engine(iop_cpu_of(m->call), weight, (iop_gemm_input){a->x.dtype, a->activations});
    const int64_t tokens = a->x.shape[0],
                  experts = iop_present(&a->expert_map) ? a->expert_map.shape[0] : weight->matrices;
    if (choice.least_rows > 1 && (tokens < choice.least_rows || tokens * m->top_k < LEAST_MEAN_ROWS * experts))
        choice.least_rows = INT64_MAX;
    return choice;
}

static const iop_word_engine *engine_of(const mixture *m, const stage *s) {
    return s->choice.least_rows == INT64_MAX ? NULL : iop_engine_of(iop_cpu_of(m->call), s->choice.method);
}

static mixture start_mixture(const iop_call *call) {
    const iop_moe_experts_args *a = call->args;
    mixture m = {.call = call,
                 .a = a,
                 .k = iop_kernels_of(call),
                 .top_k = a->expert_ids.shape[1],
                 .hidden = a->x.shape[1],
                 .inner = a->down.shape[2]};
    m.gate_up.weight = iop_weight_of(&a->gate_up);
    m.down.weight = iop_weight_of(&a->down);
    m.gate_up.choice = choose_engine(&m, m.gate_up.weight);
    m.down.choice = choose_engine(&m, m.down.weight);

    /* The sizes below are bounds that never fall as a size of the call grows. */
    const int64_t width = m.hidden + m.inner, all_pairs = a->x.shape[0] * m.top_k;
    const int64_t pairs = iop_min(all_pairs, iop_max(INT64_C(1) << 16, m.top_k));
    const int64_t floats = iop_batch_size(all_pairs, width, BATCH_FLOATS, m.top_k);
    const int64_t row_bytes = iop_operand_row_bytes(iop_cpu_of(call), iop_max(m.hidden, m.inner));
    const int64_t operand_bytes = iop_batch_size(pairs, row_bytes, BATCH_OPERAND_BYTES, m.top_k);
    m.batch_tokens = iop_min(row_bytes ? operand_bytes / row_bytes : pairs, floats / width) / m.top_k;
    iop_arena shared = {call->workspace, 0};
    m.expert_ends = iop_take(&shared, m.down.weight->matrices, sizeof(int64_t));
    m.sorted_tokens = iop_take(&shared, pairs, sizeof(int64_t));
    m.places = iop_take(&shared, pairs, sizeof(int64_t));
    m.gate_up.blocks = iop_take(&shared, pairs, sizeof(iop_expert_rows));
    m.down.blocks = iop_take(&shared, pairs, sizeof(iop_expert_rows));
    m.converted = iop_take(&shared, operand_bytes, 1);
    m.results = iop_take_floats(&shared, floats);
    if (m.results) m.activated = m.results + m.batch_tokens * m.top_k * m.hidden;
    m.shared_bytes = shared.used;
    return m;
}

static iop_gemm_scratch take_scratch(const mixture *m, iop_arena *arena) {
    return iop_take_gemm_scratch(iop_cpu_of(m->call), arena, m->a->x.shape[0] * m->top_k, iop_max(m->hidden, m->inner));
}

/* -1 if the pair adds nothing here. */
static int64_t expert_of(const mixture *m, int64_t pair) {
    const iop_moe_experts_args *a = m->a;
    const int64_t id =
        iop_index_at(&a->expert_ids, (m->batch.first + pair / m->top_k) * a->expert_ids.strides[0] + pair % m->top_k);
    return id >= 0 && iop_present(&a->expert_map) ? iop_index_at(&a->expert_map, id) : id;
}

static void sort_pairs(const mixture *m) {
    const int64_t experts = m->down.weight->matrices, pairs = m->batch.count * m->top_k;
    int64_t *next = memset(m->expert_ends, 0, (size_t)experts * sizeof *next);
    for (int64_t pair = 0; pair < pairs; pair++) {
        m->places[pair] = expert_of(m, pair);
        if (m->places[pair] >= 0) next[m->places[pair]]++;
    }
    for (int64_t expert = 0, start = 0; expert < experts; expert++) {
        const int64_t count = next[expert];
        next[expert] = start;
        start += count;
    }
    for (int64_t pair = 0; pair < pairs; pair++) {
        if (m->places[pair] < 0) continue;
        m->places[pair] = next[m->places[pair]]++;
        m->sorted_tokens[m->places[pair]] = m->batch.first + pair / m->top_k;
    }
}

static int64_t rows_of_expert(const mixture *m, int64_t expert) {
    return m->expert_ends[expert] - (expert ? m->expert_ends[expert - 1] : 0);
}

/* An engine that the query has named runs, for the fullest experts if for no others. */
static void plan_engine(const mixture *m, stage *s) {
    s->least_rows = s->choice.least_rows;
    if (!engine_of(m, s)) return;
    int64_t fullest = 0;
    for (int64_t expert = 0; expert < s->weight->matrices; expert++)
        fullest = iop_max(fullest, rows_of_expert(m, expert));
    s->least_rows = iop_min(s->least_rows, fullest);
    s->operand = iop_operand_for(iop_cpu_of(m->call), s->choice.method, m->converted, m->batch.count * m->top_k,
                                 s->weight->columns);
}

/* Each of the `columns` takes `step` of the weight's rows, and a block may begin with up to `lead` more. */
static void plan_stage(const mixture *m, stage *s, int64_t columns, int64_t step, int64_t lead) {
    const iop_cpu *cpu = iop_cpu_of(m->call);
    plan_engine(m, s);
    s->work = 0;
    int64_t tallest = 1, blocks = 0;
    for (int64_t expert = 0, first = 0; expert < s->weight->matrices; first = m->expert_ends[expert++]) {
        const int64_t end = m->expert_ends[expert], count = end - first;
        if (count == 0) continue;
        const iop_gemm_method method =
            count >= s->least_rows ? s->choice.method : iop_vector_method_for(cpu, s->weight, count);
        const int64_t rows = iop_gemm_block_rows(cpu, method, count, s->weight->columns);
        for (int64_t pair = first; pair < end; pair += rows)
            s->blocks[blocks++] = (iop_expert_rows){expert, {pair, iop_min(rows, end - pair)}, method};
        s->work += iop_product_work(s->weight, 1, count);
        tallest = iop_max(tallest, rows);
    }
    iop_widths widths = iop_block_widths(engine_of(m, s), tallest);
    widths.widest = iop_min(widths.widest, IOP_GEMM_MAX_COLUMNS - lead) / step;
    s->tasks = iop_cut_experts(m->call, s->blocks, blocks, s->work, columns, widths);
}

static int64_t conversion_tasks(const mixture *m, const stage *s) {
    return engine_of(m, s) ? iop_ceil_div(m->batch.count, TOKENS_CONVERTED_TOGETHER) : 0;
}

/* A token's x is converted once, however many experts it has. */
static void convert_token(const mixture *m, const stage *s, int64_t index) {
    const iop_tensor *x = &m->a->x;
    for (int64_t pair = index * m->top_k, done = -1; pair < (index + 1) * m->top_k; pair++) {
        const int64_t place = m->places[pair];
        if (place < 0 || rows_of_expert(m, expert_of(m, pair)) < s->least_rows) continue;
        if (s == &m->down)
            iop_convert_row(&s->operand, place, IOP_F32, m->activated + place * m->inner);
        else if (done < 0)
            iop_convert_row(&s->operand, place, x->dtype, iop_at(x, (m->batch.first + index) * x->strides[0]));
        else
            iop_copy_operand_row(&s->operand, place, done);
        done = place;
    }
}

static void convert_tokens(const mixture *m, const stage *s, int64_t task) {
    const int64_t first = task * TOKENS_CONVERTED_TOGETHER;
    for (int64_t index = first; index < iop_min(m->batch.count, first + TOKENS_CONVERTED_TOGETHER); index++)
        convert_token(m, s, index);
}

static void convert_x(void *job, int64_t task, int32_t worker) {
    (void)worker;
    const mixture *m = job;
    convert_tokens(m, &m->gate_up, task);
}

static void convert_activated(void *job, int64_t task, int32_t worker) {
    (void)worker;
    const mixture *m = job;
    convert_tokens(m, &m->down, task);
}

/* One task's rows, ready to meet any of the weight's columns. */
typedef struct task_product {
    const mixture *m;
    iop_span pairs;
    iop_span columns;
    iop_gemm_block block;
    iop_gemm_scratch scratch;
    const void *rows[IOP_GEMM_MAX_ROWS];
} task_product;

static void start_task(const mixture *m, const stage *s, int64_t task, int32_t worker, task_product *t) {
    const iop_expert_rows *rows = iop_expert_task(&s->tasks, task, &t->columns);
    iop_arena arena = iop_scratch_of(m->call, m->shared_bytes, worker);
    t->m = m;
    t->pairs = rows->pairs;
    t->scratch = take_scratch(m, &arena);
    t->block = (iop_gemm_block){.method = rows->method,
                                .x = t->rows,
                                .operand = &s->operand,
                                .first_row = rows->pairs.first,
                                .activations = m->a->activations,
                                .rows = rows->pairs.count,
                                .weight = s->weight,
                                .matrix = rows->expert};
}

/* Returns where the first row's sums begin. A block must start on a panel, which `up` need not. */
static float *multiply(task_product *t, const iop_tensor *bias, int64_t first, int64_t count) {
    const int64_t lead = first % IOP_PANEL_COLUMNS;
    t->block.first_column = first - lead;
    t->block.columns = count + lead;
    iop_gemm(iop_cpu_of(t->m->call), &t->block, &t->scratch);
    iop_add_bias(t->m->k, bias, t->block.matrix * bias->strides[0], &t->block, t->scratch.sums);
    return t->scratch.sums + lead;
}

static void run_gate_up(void *job, int64_t task, int32_t worker) {
    const mixture *m = job;
    const iop_moe_experts_args *a = m->a;
    task_product t;
    start_task(m, &m->gate_up, task, worker, &t);
    for (int64_t row = 0; !iop_takes_engine(t.block.method) && row < t.pairs.count; row++)
        t.rows[row] = iop_at(&a->x, m->sorted_tokens[t.pairs.first + row] * a->x.strides[0]);
    t.block.x_dtype = a->x.dtype;

    const int64_t n = t.columns.count, step = a->interleaved ? 2 : 1;
    float *sums = multiply(&t, &a->gate_up_bias, step * t.columns.first, step * n);
    if (!a->interleaved) {
        iop_copy_sums(&t.block, sums, m->activated + t.pairs.first * m->inner, m->inner);
        sums = multiply(&t, &a->gate_up_bias, m->inner + t.columns.first, n);
    }
    for (int64_t row = 0; row < t.pairs.count; row++, sums += IOP_GEMM_SUM_STRIDE) {
        float *gate = m->activated + (t.pairs.first + row) * m->inner + t.columns.first;
        for (int64_t i = 0; a->interleaved && i < n; i++) {
            gate[i] = sums[2 * i];
            sums[i] = sums[2 * i + 1];
        }
        m->k->activate(a->activation, (float)a->alpha, (float)a->limit, n, gate, sums);
    }
}

static void run_down(void *job, int64_t task, int32_t worker) {
    const mixture *m = job;
    task_product t;
    start_task(m, &m->down, task, worker, &t);
    iop_set_block_rows(&t.block, &(iop_rows){m->activated, m->inner, IOP_F32}, &m->down.operand, t.pairs.first, t.rows);
    const float *sums = multiply(&t, &m->a->down_bias, t.columns.first, t.columns.count);
    iop_copy_sums(&t.block, sums, m->results + t.pairs.first * m->hidden, m->hidden);
}

static int64_t pieces_per_token(const mixture *m) {
    return iop_ceil_div(m->hidden, IOP_PIECE);
}

static void combine(void *job, int64_t task, int32_t worker) {
    (void)worker;
    const mixture *m = job;
    const iop_moe_experts_args *a = m->a;
    const int64_t index = task / pieces_per_token(m), token = m->batch.first + index;
    const int64_t first = task % pieces_per_token(m) * IOP_PIECE, n = iop_min(IOP_PIECE, m->hidden - first);
    _Alignas(64) float sum[IOP_PIECE];
    if (iop_present(&a->add))
        m->k->widen(a->add.dtype, n, iop_at(&a->add, token * a->add.strides[0] + first), sum);
    else
        memset(sum, 0, (size_t)n * sizeof *sum);
    for (int64_t i = 0; i < m->top_k; i++) {
        const int64_t place = m->places[index * m->top_k + i];
        const float weight = iop_float_at(&a->expert_weights, token * a->expert_weights.strides[0] + i);
        if (place >= 0) m->k->blend(n, weight, m->results + place * m->hidden + first, 1, sum);
    }
    m->k->narrow(a->out.dtype, n, sum, iop_at(&a->out, token * a->out.strides[0] + first));
}

iop_status iop_cpu_moe_experts_query(const iop_call *call, iop_op_info *info) {
    const mixture m = start_mixture(call);
    iop_arena arena = {0};
    take_scratch(&m, &arena);
    const iop_word_engine *first = engine_of(&m, &m.gate_up);
    return iop_answer_for(call, info, "moe_experts", first ? first : engine_of(&m, &m.down), m.shared_bytes,
                          arena.used);
}

iop_status iop_cpu_moe_experts(const iop_call *call, iop_op_info *info) {
    (void)info;
    IOP_ASSUME(call->workspace);
    mixture m = start_mixture(call);
    const int64_t tokens = m.a->x.shape[0], each = iop_ceil_div(tokens, iop_ceil_div(tokens, m.batch_tokens));
    for (; m.batch.first < tokens; m.batch.first += each) {
        m.batch.count = iop_min(each, tokens - m.batch.first);
        sort_pairs(&m);
        plan_stage(&m, &m.gate_up, m.inner, m.a->interleaved ? 2 : 1, m.a->interleaved ? 0 : IOP_COLUMN_UNIT);
        plan_stage(&m, &m.down, m.hidden, 1, 0);
        const iop_phase phases[] = {{convert_x, conversion_tasks(&m, &m.gate_up)},
                                    {run_gate_up, m.gate_up.tasks.count},
                                    {convert_activated, conversion_tasks(&m, &m.down)},
                                    {run_down, m.down.tasks.count},
                                    {combine, m.batch.count * pieces_per_token(&m)}};
        iop_run_phases(call, iop_useful_threads(call, m.gate_up.work + m.down.work), &m, phases, IOP_COUNT(phases));
    }
    return IOP_OK;
}
