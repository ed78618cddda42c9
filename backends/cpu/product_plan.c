#include "cpu/product_plan.h"

#define TASKS_PER_THREAD 8
#define WORTHWHILE_TASK_BYTES (16 * IOP_LEAST_TASK_BYTES) /* enough for memory to reach its speed */
#define MOST_UNEVENNESS 1.05                              /* the largest thread's columns over the mean */
#define TAIL_FRACTION 16                                  /* of a thread's share, at most, in one block of a tail */
#define QUARTERS 4

int64_t iop_batch_size(int64_t rows, int64_t row_size, int64_t most, int64_t least_rows) {
    const double size = (double)row_size;
    return (int64_t)fmin((double)rows * size, fmax((double)most, fmin(0x1p56, (double)least_rows * size)));
}

double iop_product_work(const iop_weight *weight, int64_t matrices, int64_t rows) {
    return (double)(matrices * weight->rows * weight->columns) * fmax(2, (double)rows / IOP_PRODUCTS_PER_BYTE);
}

/* An engine outruns the memory behind the second-level cache, so it needs blocks of about a square to stay fed. */
iop_widths iop_block_widths(const iop_word_engine *engine, int64_t block_rows) {
    if (!engine) return (iop_widths){1, IOP_GEMM_MAX_COLUMNS};
    const int64_t widest =
        iop_min(IOP_GEMM_MAX_COLUMNS, iop_max(2 * IOP_COLUMN_UNIT, engine->block_elements / block_rows));
    return (iop_widths){iop_min(block_rows, widest), widest};
}

int64_t iop_column_blocks(const iop_call *call, double work, int64_t others, int64_t columns, iop_widths widths) {
    const int64_t threads = iop_useful_threads(call, work), units = iop_ceil_div(columns, IOP_COLUMN_UNIT);
    const int64_t needed = iop_ceil_div(units, widths.widest / IOP_COLUMN_UNIT);
    if (threads == 1) return needed;
    const int64_t rounds = (int64_t)fmin(TASKS_PER_THREAD, ceil(work / (double)(WORTHWHILE_TASK_BYTES * threads)));
    const int64_t most = iop_max(iop_ceil_div(threads, others), columns / widths.narrowest);
    const int64_t wanted = iop_min(most, iop_ceil_div(threads * rounds, others));
    return iop_min(units, iop_round_up(iop_max(wanted, needed), iop_min(threads, wanted)));
}

iop_span iop_column_block(int64_t columns, int64_t unit, int64_t blocks, int64_t index) {
    const int64_t units = iop_ceil_div(columns, unit), each = units / blocks, longer = units % blocks;
    const int64_t first = (index * each + iop_min(index, longer)) * unit;
    return (iop_span){first, iop_min((each + (index < longer)) * unit, columns - first)};
}

static int64_t widest_block(const iop_call *call, const iop_product_plan *p) {
    return iop_block_widths(iop_engine_of(iop_cpu_of(call), p->method), p->block_rows).widest;
}

static int64_t tail_blocks(const iop_panel_cut *cut) {
    return iop_ceil_div(iop_max(0, cut->columns.count - cut->even_blocks * cut->even_width), cut->tail_width);
}

iop_product_plan iop_cut_in_panels(const iop_call *call, const iop_product_plan *plan, iop_span columns,
                                   const iop_product_plan *before) {
    const int64_t threads = iop_useful_threads(call, plan->work), busy = before ? iop_min(before->tasks, threads) : 0;
    const int64_t other_columns =
        before ? before->panels.columns.count * before->weight->columns / plan->weight->columns : 0;
    const int64_t panels = iop_ceil_div(columns.count, IOP_PANEL_COLUMNS);
    const int64_t share =
        iop_min((panels + other_columns / IOP_PANEL_COLUMNS) / threads, panels / iop_max(1, threads - busy));
    const int64_t widest = widest_block(call, plan) / IOP_PANEL_COLUMNS, rounds = iop_ceil_div(share, widest);
    iop_product_plan p = *plan;
    p.panels = (iop_panel_cut){.columns = columns,
                               .even_blocks = rounds * (threads - busy),
                               .even_width = rounds ? share / rounds * IOP_PANEL_COLUMNS : 0,
                               .tail_width = iop_max(1, iop_min(widest, share / TAIL_FRACTION)) * IOP_PANEL_COLUMNS,
                               .tail_rows = plan->rows};
    p.tasks = p.panels.even_blocks + tail_blocks(&p.panels);
    return p;
}

/* Only with a dense weight, since the sums of a quantised one may follow from the height of their block. */
static void cut_tail_rows(iop_product_plan *p, int64_t threads) {
    const int64_t blocks = tail_blocks(&p->panels);
    if (blocks == 0 || p->weight->format != IOP_FORMAT_DENSE) return;
    p->panels.tail_rows = iop_ceil_div(p->rows, iop_max(1, threads / blocks));
    p->tasks = p->panels.even_blocks + blocks * iop_ceil_div(p->rows, p->panels.tail_rows);
}

static bool are_units_uneven(int64_t columns, int64_t threads) {
    const int64_t most = iop_ceil_div(columns, threads * IOP_COLUMN_UNIT) * IOP_COLUMN_UNIT;
    return threads > 1 && (double)(most * threads) > MOST_UNEVENNESS * (double)columns;
}

/* Lower than the engine would like, where the threads would otherwise make the blocks much taller than wide. */
static int64_t block_rows_for(const iop_call *call, const iop_product_plan *p) {
    const iop_word_engine *engine = iop_engine_of(iop_cpu_of(call), p->method);
    int64_t rows = iop_gemm_block_rows(iop_cpu_of(call), p->method, p->rows, p->weight->columns);
    if (!engine) return rows;
    const int64_t share = p->rows * p->weight->matrices * p->weight->rows / iop_useful_threads(call, p->work);
    while (rows * rows > 4 * share && rows >= 4 * engine->tile_rows)
        rows = iop_round_up(rows / 2, engine->tile_rows);
    return rows;
}

/* Each block prepares x anew, so wide ones are cheaper; but a thread that ends early idles for half of one. So where
 * there are several rounds, the blocks are wide, and the last round's are cut into a half and two quarters. */
static void taper(iop_product_plan *p, int64_t threads) {
    const int64_t columns = p->weight->rows;
    const int64_t blocks = iop_round_up(iop_max(iop_ceil_div(columns, IOP_GEMM_MAX_COLUMNS), 2 * threads), threads);
    if (threads == 1 || p->tasks != p->column_blocks || iop_takes_engine(p->method) ||
        p->column_blocks < QUARTERS * threads || columns < QUARTERS * blocks * IOP_COLUMN_UNIT)
        return;
    p->column_blocks = blocks;
    p->tasks = blocks + 2 * threads;
}

static iop_span tapered_block(const iop_product_plan *plan, int64_t task) {
    const int64_t round = (plan->tasks - plan->column_blocks) / 2, whole = plan->column_blocks - round;
    const int64_t halves = iop_min(iop_max(task - whole, 0), round);
    const int64_t first = task + 3 * iop_min(task, whole) + halves; /* in quarters */
    const int64_t last = first + (task < whole ? 3 : task < whole + round);
    const int64_t columns = plan->weight->rows, quarters = QUARTERS * plan->column_blocks;
    const iop_span from = iop_column_block(columns, IOP_COLUMN_UNIT, quarters, first);
    const iop_span to = iop_column_block(columns, IOP_COLUMN_UNIT, quarters, last);
    return (iop_span){from.first, to.first + to.count - from.first};
}

iop_product_plan iop_plan_product(const iop_call *call, const iop_weight *weight, iop_gemm_method method,
                                  int64_t rows) {
    iop_product_plan p = {.weight = weight, .method = method, .rows = rows};
    p.work = iop_product_work(weight, weight->matrices, rows);
    p.block_rows = block_rows_for(call, &p);
    p.row_blocks = iop_ceil_div(rows, p.block_rows);
    p.column_blocks = iop_column_blocks(call, p.work, p.row_blocks * weight->matrices, weight->rows,
                                        iop_block_widths(iop_engine_of(iop_cpu_of(call), method), p.block_rows));
    p.tasks = weight->matrices * p.column_blocks * p.row_blocks;
    const int64_t threads = iop_useful_threads(call, p.work);
    if (iop_can_cut_in_panels(&p) && are_units_uneven(weight->rows, threads)) {
        p = iop_cut_in_panels(call, &p, (iop_span){0, weight->rows}, NULL);
        cut_tail_rows(&p, threads);
    } else {
        taper(&p, threads);
    }
    return p;
}

static iop_span panel_block(const iop_product_plan *plan, int64_t task, iop_span *rows) {
    const iop_panel_cut *cut = &plan->panels;
    int64_t first = iop_min(task, cut->even_blocks) * cut->even_width, width = cut->even_width;
    *rows = (iop_span){0, plan->rows};
    if (task >= cut->even_blocks) {
        const int64_t index = task - cut->even_blocks, pieces = iop_ceil_div(plan->rows, cut->tail_rows);
        width = cut->tail_width;
        first += index / pieces * width;
        rows->first = index % pieces * cut->tail_rows;
        rows->count = iop_min(cut->tail_rows, plan->rows - rows->first);
    }
    return (iop_span){cut->columns.first + first, iop_min(width, cut->columns.count - first)};
}

/* Tasks that run at about the same time share their weights. */
iop_gemm_block iop_product_block(const iop_product_plan *plan, int64_t task, iop_span *rows) {
    iop_span columns;
    int64_t matrix = 0;
    if (iop_is_cut_in_panels(plan)) {
        columns = panel_block(plan, task, rows);
    } else if (plan->tasks > plan->weight->matrices * plan->column_blocks * plan->row_blocks) {
        columns = tapered_block(plan, task);
        *rows = (iop_span){0, plan->rows};
    } else {
        const int64_t first_row = task % plan->row_blocks * plan->block_rows, rest = task / plan->row_blocks;
        columns =
            iop_column_block(plan->weight->rows, IOP_COLUMN_UNIT, plan->column_blocks, rest % plan->column_blocks);
        matrix = rest / plan->column_blocks;
        *rows = (iop_span){first_row, iop_min(plan->block_rows, plan->rows - first_row)};
    }
    return (iop_gemm_block){.method = plan->method,
                            .rows = rows->count,
                            .weight = plan->weight,
                            .matrix = matrix,
                            .first_column = columns.first,
                            .columns = columns.count};
}

void iop_set_block_rows(iop_gemm_block *block, const iop_rows *x, const iop_operand *operand, int64_t first,
                        const void **list) {
    for (int64_t row = 0; !iop_takes_engine(block->method) && row < block->rows; row++)
        list[row] = iop_row_of(x, first + row);
    block->operand = operand;
    block->first_row = first;
    block->x = list;
    block->x_dtype = x->dtype;
}

void iop_copy_sums(const iop_gemm_block *block, const float *sums, float *rows, int64_t stride) {
    for (int64_t row = 0; row < block->rows; row++)
        memcpy(rows + row * stride + block->first_column, sums + row * IOP_GEMM_SUM_STRIDE,
               (size_t)block->columns * sizeof *sums);
}

void iop_add_bias(const iop_kernels *k, const iop_tensor *bias, int64_t offset, const iop_gemm_block *block,
                  float *sums) {
    if (!iop_present(bias)) return;
    float buffer[IOP_GEMM_MAX_COLUMNS];
    const float *values = iop_floats_of(k, bias, offset + block->first_column, block->columns, buffer);
    for (int64_t row = 0; row < block->rows; row++)
        k->blend(block->columns, 1, values, 1, sums + row * IOP_GEMM_SUM_STRIDE);
}
