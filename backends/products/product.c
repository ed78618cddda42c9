#include "products/product.h"

#include <limits.h>
#include <stdatomic.h>

#include "products/blocks.h"

#define STAGED_VALUES_PER_TASK 16384

typedef struct multiplication {
    const iop_product *p;
    int64_t blocks;
    iop_tensor operand; /* [rows * halves, heads, depth]: x itself, or x staged in the library's type */
    int64_t halves;     /* 2 where signed codes go in as the difference of two unsigned rows */
    float *steps;       /* [rows, heads]: what one 8-bit code stands for */
    char *scratch;      /* each worker's sums, unless they go straight to out */
    int64_t scratch_bytes;
    int64_t staged_rows_per_task;
    _Atomic(const char *) failure;
} multiplication;

/* Returns the step, which is NaN if a value is not finite. */
static float round_to_codes(const iop_tensor *x, int64_t from, int8_t *codes, int8_t *negated) {
    float largest = 0;
    bool finite = true;
    for (int64_t i = 0; i < x->shape[2]; i++) {
        const float magnitude = fabsf(iop_float_at(x, from + i));
        finite &= isfinite(magnitude) != 0;
        largest = magnitude > largest ? magnitude : largest;
    }
    const double inverse = finite && largest > 0 ? IOP_I8_MAX / (double)largest : 0;
    for (int64_t i = 0; i < x->shape[2]; i++) {
        const int8_t code = iop_f32_to_i8((float)(iop_float_at(x, from + i) * inverse));
        codes[i] = (int8_t)(negated && code < 0 ? 0 : code);
        if (negated) negated[i] = (int8_t)(codes[i] - code);
    }
    return finite ? largest / IOP_I8_MAX : NAN;
}

static void stage_row(const multiplication *m, int64_t row, int64_t head) {
    const iop_tensor *x = &m->p->x, *staged = &m->operand;
    const int64_t from = (m->p->x_rows ? m->p->x_rows[row] : row) * x->strides[0] + head * x->strides[1];
    const int64_t to = row * m->halves * staged->strides[0] + head * staged->strides[1];
    if (m->steps) {
        m->steps[row * x->shape[1] + head] = round_to_codes(
            x, from, iop_at(staged, to), m->halves == 2 ? iop_at(staged, to + staged->strides[0]) : NULL);
    } else if (x->dtype == staged->dtype) {
        memcpy(iop_at(staged, to), iop_at(x, from), (size_t)(x->shape[2] * iop_element_bytes(x->dtype)));
    } else {
        for (int64_t i = 0; i < x->shape[2]; i++)
            iop_set_float(staged, to + i, iop_float_at(x, from + i));
    }
}

static void stage_rows(void *shared, int64_t task, int32_t worker) {
    (void)worker;
    const multiplication *m = shared;
    const int64_t end = iop_min(m->p->out.shape[0], (task + 1) * m->staged_rows_per_task);
    for (int64_t row = task * m->staged_rows_per_task; row < end; row++) {
        for (int64_t head = 0; head < m->p->x.shape[1]; head++)
            stage_row(m, row, head);
    }
}

static bool is_plain(const iop_tensor *rows, int32_t dtype) {
    return rows->dtype == dtype && rows->strides[0] >= rows->shape[2] && rows->strides[0] <= INT_MAX;
}

/* The workspace is taken even where x serves as it is, so that it does not depend on strides. */
static void stage_operand(iop_job *job, multiplication *m) {
    const iop_product *p = m->p;
    const int32_t dtype = iop_operand_dtype(p->weight);
    const int64_t rows = p->out.shape[0], heads = p->x.shape[1], depth = p->x.shape[2];
    m->halves = dtype == IOP_U8 ? 2 : 1;
    m->operand = (iop_tensor){.data = iop_job_take(job, rows * m->halves * heads * depth, iop_element_bytes(dtype)),
                              .shape = {rows * m->halves, heads, depth},
                              .strides = {depth, rows * m->halves * depth, 1},
                              .dtype = dtype,
                              .rank = 3};
    if (p->weight->format == IOP_FORMAT_INT8) m->steps = iop_job_take(job, rows * heads, sizeof(float));
    m->staged_rows_per_task = iop_ceil_div(STAGED_VALUES_PER_TASK, heads * depth);
    if (!p->x_rows && is_plain(&p->x, dtype))
        m->operand = p->x;
    else
        iop_job_parallel_for(job, iop_ceil_div(rows, m->staged_rows_per_task), stage_rows, m);
}

/* Where a block lies in the product. */
typedef struct place {
    int64_t matrix;
    int64_t head;
    int64_t row;
    int64_t column;
} place;

static float scale_of_column(const iop_weight *weight, int64_t matrix, int64_t column) {
    const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, column);
    const int64_t block = (piece->scale_origin[0] + column - piece->first_row) / weight->scale_block[0];
    return iop_float_at(&piece->scale,
                        (matrix - piece->first_matrix) * piece->scale.strides[0] + block * piece->scale.strides[1]);
}

static void store_sums(const multiplication *m, const place *at, const iop_block *block) {
    const iop_product *p = m->p;
    float scales[IOP_BLOCK_COLUMNS], biases[IOP_BLOCK_COLUMNS];
    for (int64_t i = 0; i < block->columns; i++) {
        scales[i] = m->steps ? scale_of_column(p->weight, at->matrix, at->column + i) : 1;
        biases[i] =
            iop_present(&p->bias) ? iop_float_at(&p->bias, at->matrix * p->bias.strides[0] + at->column + i) : 0;
    }
    for (int64_t row = at->row; row < at->row + block->rows / m->halves; row++) {
        const int64_t from = (row - at->row) * m->halves * block->sum_stride;
        const int64_t to = row * p->out.strides[0] + at->head * p->out.strides[1] + at->column;
        const float *floats = (const float *)block->sums + from;
        const int32_t *integers = (const int32_t *)block->sums + from;
        for (int64_t i = 0; !m->steps && i < block->columns; i++)
            iop_set_float(&p->out, to + i, floats[i] + biases[i]);
        for (int64_t i = 0; m->steps && i < block->columns; i++) {
            const int32_t sum = integers[i] - (m->halves == 2 ? integers[block->sum_stride + i] : 0);
            iop_set_float(&p->out, to + i,
                          (float)sum * scales[i] * m->steps[row * p->x.shape[1] + at->head] + biases[i]);
        }
    }
}

static void multiply_rows(multiplication *m, place at, int64_t end_row, iop_block block, int32_t worker) {
    const iop_tensor *out = &m->p->out;
    const bool direct = !m->steps && is_plain(out, IOP_F32);
    for (; at.row < end_row; at.row += IOP_BLOCK_ROWS) {
        block.rows = iop_min(IOP_BLOCK_ROWS, end_row - at.row) * m->halves;
        block.x = iop_at(&m->operand, at.row * m->halves * m->operand.strides[0] + at.head * m->operand.strides[1]);
        block.x_stride = m->operand.strides[0];
        block.sums = direct ? iop_at(out, at.row * out->strides[0] + at.head * out->strides[1] + at.column)
                            : m->scratch + worker * m->scratch_bytes;
        block.sum_stride = direct ? out->strides[0] : block.columns;
        const char *failure = iop_product_library.multiply(&block);
        if (failure)
            m->failure = failure;
        else if (!direct || iop_present(&m->p->bias))
            store_sums(m, &at, &block);
    }
}

static void multiply_block(void *shared, int64_t task, int32_t worker) {
    multiplication *m = shared;
    const iop_weight *weight = m->p->weight;
    const int64_t *ends = m->p->row_ends, matrix = task / m->blocks;
    const int64_t end_row = ends ? ends[matrix] : m->p->out.shape[0];
    const int64_t end_column = iop_first_column(weight, m->blocks, task % m->blocks + 1);
    const void *reordered = weight->prepared ? ((const iop_prepared *)weight->prepared)->reordered[task] : NULL;
    place at = {.matrix = matrix,
                .head = ends ? 0 : matrix,
                .row = ends && matrix ? ends[matrix - 1] : 0,
                .column = iop_first_column(weight, m->blocks, task % m->blocks)};
    while (at.column < end_column) {
        const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, at.column);
        const int64_t end = reordered ? end_column : iop_min(end_column, piece->first_row + piece->weight.shape[1]);
        iop_block block = iop_weight_block(weight, matrix, at.column, end);
        block.reordered = reordered;
        multiply_rows(m, at, end_row, block, worker);
        at.column = end;
    }
}

void iop_multiply(iop_job *job, const iop_product *product) {
    const iop_library *library = &iop_product_library;
    const iop_weight *weight = product->weight;
    const int64_t used = job->used;
    multiplication m = {.p = product, .blocks = iop_column_blocks(weight, job->call->threads)};
    stage_operand(job, &m);
    const int64_t sums =
        iop_min(product->out.shape[0], IOP_BLOCK_ROWS) * m.halves * iop_min(weight->rows, IOP_BLOCK_COLUMNS);
    m.scratch_bytes = iop_round_up(sums * (int64_t)sizeof(float), 64);
    m.scratch = iop_job_take(job, job->call->threads * m.scratch_bytes, 1);
    if (job->running && library->enter) library->enter();
    iop_job_parallel_for(job, weight->matrices * m.blocks, multiply_block, &m);
    if (job->running && library->leave) library->leave();
    if (m.failure)
        job->status =
            job->call->host->fail(IOP_ERR_BACKEND, "%s failed: %s", iop_library_name, (const char *)m.failure);
    job->used = used;
}
