/* A query head's rope, and its absorption: the product of its plain values with w_uk, which is read as it is stored. */
#include "cpu/mla/preprocess.h"

#define STREAMS 4
#define FEW_ROWS 6       /* that wait on memory rather than on arithmetic */
#define STREAMED_DEPTH 8 /* rows of w_uk that few rows read at a time */

typedef struct buffers {
    float *plain; /* [batch, IOP_KEY_TILE] */
    float *sums;  /* [batch, sum_stride] */
    char *padded; /* rows of w_uk, if they are not whole sixteens */
} buffers;

static int64_t sum_stride(const iop_mla_preprocessing *p) {
    return iop_round_up(p->latent, IOP_PANEL_COLUMNS) + IOP_PANEL_COLUMNS;
}

static buffers take_buffers(const iop_mla_preprocessing *p, iop_arena *arena) {
    const int64_t tokens = iop_min(IOP_GEMM_MAX_ROWS, p->a->x.shape[0]);
    buffers b;
    b.plain = iop_take_floats(arena, tokens * IOP_KEY_TILE);
    b.sums = iop_take_floats(arena, tokens * sum_stride(p));
    b.padded = iop_take(arena, IOP_KEY_TILE * sum_stride(p), sizeof(float));
    return b;
}

int64_t iop_mla_head_scratch_bytes(const iop_mla_preprocessing *p) {
    iop_arena arena = {0};
    take_buffers(p, &arena);
    return arena.used;
}

static float *head_of(const iop_mla_preprocessing *p, int64_t index, int64_t head) {
    return p->up.result + index * p->up.weight->rows + head * (p->plain + p->rotary);
}

/* Rows that are read one after another come from different quarters of the matrix, which makes them four streams. */
static int64_t row_read_at(int64_t turn, int64_t rows) {
    const int64_t quarter = rows / STREAMS;
    return turn < quarter * STREAMS ? turn % STREAMS * quarter + turn / STREAMS : turn;
}

/* Turns run on into the next head, and stop at the last row of the last. */
static const void *stored_row(const iop_tensor *w_uk, int64_t head, int64_t turn) {
    const int64_t rows = w_uk->shape[1];
    if (turn >= rows) {
        head = iop_min(head + 1, w_uk->shape[0] - 1);
        turn = iop_min(turn - rows, rows - 1);
    }
    return iop_at(w_uk, head * w_uk->strides[0] + row_read_at(turn, rows) * w_uk->strides[1]);
}

/* Adds the rows of w_uk that are read at `depth` turns from `first`. */
static void absorb_rows(const iop_mla_preprocessing *p, const buffers *b, int64_t head, int64_t first, int64_t depth) {
    const iop_tensor *w_uk = &p->a->w_uk;
    const int64_t bytes = iop_element_bytes(w_uk->dtype), columns = iop_round_up(p->latent, IOP_PANEL_COLUMNS);
    const void *rows[IOP_KEY_TILE], *ahead[IOP_KEY_TILE];
    for (int64_t i = 0; i < depth; i++) {
        rows[i] = stored_row(w_uk, head, first + i);
        ahead[i] = stored_row(w_uk, head, first + depth + i);
        const float *plain = head_of(p, 0, head) + row_read_at(first + i, p->plain);
        for (int64_t index = 0; index < p->batch.count; index++)
            b->plain[index * IOP_KEY_TILE + i] = plain[index * p->up.weight->rows];
        /* Many rows of tiles read each row, so those are copied to where they do not share cache sets. */
        if (columns == p->latent && p->batch.count <= FEW_ROWS) continue;
        char *copy = b->padded + i * sum_stride(p) * bytes;
        memset(copy + p->latent * bytes, 0, (size_t)((columns - p->latent) * bytes));
        rows[i] = memcpy(copy, rows[i], (size_t)(p->latent * bytes));
    }
    iop_product product = {.heads = 1,
                           .rows = p->batch.count,
                           .columns = columns,
                           .depth = depth,
                           .a = b->plain,
                           .a_stride = IOP_KEY_TILE,
                           .c = b->sums,
                           .c_stride = sum_stride(p),
                           .b_dtype = w_uk->dtype,
                           .accumulate = first > 0,
                           .b_rows = rows};
    if (p->batch.count <= FEW_ROWS)
        product.ahead = ahead;
    else
        product.upcoming = (iop_upcoming){ahead, depth, p->latent * bytes};
    p->k->multiply_rows(&product);
}

static void *place_in(const iop_tensor *out, int64_t token, int64_t head) {
    return iop_at(out, token * out->strides[0] + head * out->strides[1]);
}

static void absorb(const iop_mla_preprocessing *p, const buffers *b, int64_t head) {
    const iop_mla_preprocess_args *a = p->a;
    const int64_t depth = p->batch.count <= FEW_ROWS ? STREAMED_DEPTH : IOP_KEY_TILE;
    for (int64_t first = 0; first < p->plain; first += depth)
        absorb_rows(p, b, head, first, iop_min(depth, p->plain - first));
    for (int64_t index = 0; index < p->batch.count; index++) {
        float *sums = b->sums + index * sum_stride(p);
        void *to = place_in(&a->q_latent, p->batch.first + index, head);
        p->k->reorder(a->w_uk.dtype, iop_round_up(p->latent, IOP_PANEL_COLUMNS), sums);
        if (iop_present(&a->q_latent_scale))
            iop_mla_saturate(p->latent, sums, iop_float_at(&a->q_latent_scale, head), 1, 0, to);
        else
            p->k->narrow(a->q_latent.dtype, p->latent, sums, to);
    }
}

void iop_mla_finish_head(void *job, int64_t head, int32_t worker) {
    const iop_mla_preprocessing *p = job;
    const iop_mla_preprocess_args *a = p->a;
    const bool absorbed = iop_present(&a->w_uk);
    const iop_tensor *out = absorbed ? &a->q_rope : &a->q;
    for (int64_t index = 0; index < p->batch.count; index++) {
        float *values = head_of(p, index, head);
        iop_mla_rotate(p, index, values + p->plain);
        p->k->narrow(out->dtype, out->shape[2], values + (absorbed ? p->plain : 0),
                     place_in(out, p->batch.first + index, head));
    }
    if (!absorbed) return;
    iop_arena arena = iop_scratch_of(p->call, p->shared_bytes, worker);
    const buffers b = take_buffers(p, &arena);
    absorb(p, &b, head);
}
