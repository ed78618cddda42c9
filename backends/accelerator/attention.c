#include "accelerator/attention.h"

#include <stdlib.h>

static bool has_plain_visibility(acc_job *job, const iop_attention_args *a) {
    const struct {
        bool used;
        const char *name;
    } options[] = {{a->sliding_window && a->sliding_window < a->max_kv_len, "sliding_window"},
                   {a->chunk != 0, "chunk"},
                   {a->lookahead.given != 0, "lookahead"},
                   {a->softcap != 0, "softcap"},
                   {iop_present(&a->last_visible), "last_visible"},
                   {iop_present(&a->draft_mask), "draft_mask"},
                   {iop_present(&a->alibi_slopes), "alibi_slopes"},
                   {iop_present(&a->sinks), "sinks"}};
    for (size_t i = 0; i < IOP_COUNT(options); i++)
        acc_needs(job, !options[i].used, "a call without %s", options[i].name);
    const int64_t keys = iop_present(&a->k) ? a->k.shape[0] : a->block_table.shape[1] * a->k_cache.shape[1];
    return acc_needs(job, keys < INT32_MAX && a->q.shape[0] < INT32_MAX && a->q_starts.shape[0] < INT32_MAX,
                     "fewer than 2^31 keys, queries and sequences");
}

/* Reads indices from the device into `values`, as i64. */
static void read_back(acc_job *job, iop_tensor indices, int64_t *values) {
    if (job->status != IOP_OK) return;
    acc_went_well(
        job, acc_copy_and_wait(job->device, values, indices.data, acc_bytes(indices), IOP_COPY_TO_HOST, job->stream));
    for (int64_t i = indices.shape[0] - 1; indices.dtype == IOP_I32 && i >= 0; i--) {
        int32_t narrow;
        memcpy(&narrow, (char *)values + i * sizeof narrow, sizeof narrow);
        values[i] = narrow;
    }
}

/* Stands in for the host's copies of the lengths. The caller frees the result. */
static int64_t *fetch_lengths(acc_job *job, iop_attention_args *a) {
    const int64_t sequences = a->q_starts.shape[0] - 1;
    int64_t *starts = calloc(2 * (size_t)(sequences + 1), sizeof *starts);
    if (!starts) {
        acc_fail(job, IOP_ERR_NO_MEMORY, "cannot allocate the lengths of %" PRId64 " sequences", sequences);
        return NULL;
    }
    int64_t *lengths = starts + sequences + 1;
    const bool contiguous = iop_present(&a->kv_starts);
    read_back(job, a->q_starts, starts);
    read_back(job, contiguous ? a->kv_starts : a->kv_lens, lengths);
    for (int64_t i = 0; contiguous && i < sequences; i++)
        lengths[i] = lengths[i] < 0 || lengths[i + 1] < 0 ? -1 : lengths[i + 1] - lengths[i];
    a->host_q_starts = acc_view(starts, IOP_I64, ACC_SHAPE(sequences + 1));
    a->host_kv_lens = acc_view(lengths, IOP_I64, ACC_SHAPE(sequences));
    return starts;
}

static iop_tensor in_plan(const acc_attention *p, int64_t offset, int32_t dtype, acc_shape shape) {
    return acc_view(acc_offset(p->plan.data, offset), dtype, shape);
}

static iop_tensor gathered(acc_job *job, iop_tensor table, iop_tensor rows, int32_t dtype) {
    acc_shape shape = acc_shape_of(table);
    shape.sizes[0] = rows.shape[0];
    const iop_tensor out = acc_scratch(job, dtype, shape);
    acc_select_rows(job, out, table, rows);
    return out;
}

static void gather_block_table(acc_job *job, acc_attention *p, const acc_plan_layout *at) {
    const iop_attention_args *a = &p->args;
    const iop_tensor sequences = in_plan(p, at->sources, IOP_I32, ACC_SHAPE(p->capacity));
    const iop_tensor table = gathered(job, a->block_table, sequences, a->block_table.dtype);
    job->kernels->fill_where(job, table, in_plan(p, at->unused, ACC_BOOL, acc_shape_of(table)), 0);
    p->block_table = acc_dense(job, acc_guard(job, table, 0, a->k_cache.shape[0], ACC_BAD_BLOCK).safe, IOP_I32);
    p->k = a->k_cache;
    p->v = a->v_cache;
}

/* The host knows only lengths, so its rows count from kv_starts[0]. */
static void gather_keys(acc_job *job, acc_attention *p, const acc_plan_layout *at) {
    const iop_attention_args *a = &p->args;
    const acc_shape shape = ACC_SHAPE(a->k.shape[0]);
    iop_tensor rows = acc_duplicate(job, in_plan(p, at->sources, IOP_I32, shape), IOP_I64);
    job->kernels->add(job, rows, rows, acc_dense(job, acc_slice(a->kv_starts, 0, 0, 1), IOP_I64));
    job->kernels->fill_where(job, rows, in_plan(p, at->unused, ACC_BOOL, shape), 0);
    rows = acc_guard(job, rows, 0, a->k.shape[0], ACC_BAD_KEY_ROW).safe;
    p->k = gathered(job, a->k, rows, a->q.dtype);
    p->v = gathered(job, a->v, rows, a->q.dtype);
}

/* Rows for a result, and one more that holds `padding`. */
static iop_tensor result_rows(acc_job *job, iop_tensor out, int32_t dtype, double padding) {
    acc_shape shape = acc_shape_of(out);
    shape.sizes[0]++;
    const iop_tensor rows = acc_scratch(job, dtype, shape);
    job->kernels->fill(job, acc_item(rows, out.shape[0]), padding);
    return rows;
}

static void follow_plan(acc_job *job, acc_attention *p, const acc_batch *batch) {
    const iop_attention_args *a = &p->args;
    const acc_plan_layout at = acc_lay_out_plan(p);
    const iop_tensor token_of_row = in_plan(p, at.token_of_row, IOP_I32, ACC_SHAPE(a->q.shape[0]));
    const iop_tensor row_of_token = in_plan(p, at.row_of_token, IOP_I32, ACC_SHAPE(a->q.shape[0]));
    p->row_starts = in_plan(p, at.row_starts, IOP_I32, ACC_SHAPE(p->capacity + 1));
    p->key_starts = in_plan(p, at.key_starts, IOP_I32, ACC_SHAPE(p->capacity + 1));
    p->key_lens = in_plan(p, at.key_lens, IOP_I32, ACC_SHAPE(p->capacity));
    (iop_present(&a->k) ? gather_keys : gather_block_table)(job, p, &at);
    p->rows = gathered(job, a->q, token_of_row, a->q.dtype);
    if (iop_present(&p->q_rope)) p->rope_rows = gathered(job, p->q_rope, token_of_row, a->q.dtype);
    p->out_rows = result_rows(job, a->out, a->q.dtype, 0);
    if (iop_present(&a->lse)) p->lse_rows = result_rows(job, a->lse, IOP_F32, -INFINITY);

    job->kernels->attend(job, p, batch);

    acc_select_rows(job, a->out, p->out_rows, row_of_token);
    if (iop_present(&a->lse)) acc_select_rows(job, a->lse, p->lse_rows, row_of_token);
}

static void plan_and_run(acc_job *job, acc_attention *p) {
    acc_device *device = job->device;
    const acc_plan_layout at = acc_lay_out_plan(p);
    int64_t *fetched = job->waits ? fetch_lengths(job, &p->args) : NULL;
    acc_staging *staging = NULL;
    pthread_mutex_lock(&device->staging_lock);
    if (job->status == IOP_OK && acc_went_well(job, acc_take_staging(device, (size_t)at.bytes, &staging))) {
        const acc_batch batch = acc_plan_batch(job, p, staging->memory);
        if (job->status == IOP_OK)
            acc_went_well(job, acc_send_staging(device, staging, p->plan.data, acc_bytes(p->plan), job->stream));
        follow_plan(job, p, &batch);
    }
    pthread_mutex_unlock(&device->staging_lock);
    free(fetched);
}

/* The lengths may not be there yet. Each launch plans anew. */
static void capture(acc_job *job, acc_attention *p) {
    void *plan = job->device->vendor->capture_memory(job, (size_t)acc_lay_out_plan(p).bytes);
    if (!plan) return;
    const acc_batch batch = acc_plan_padding(p, plan);
    acc_went_well(job, job->device->vendor->runtime->device->copy(job->device, p->plan.data, plan, acc_bytes(p->plan),
                                                                  IOP_COPY_TO_DEVICE, job->stream));
    follow_plan(job, p, &batch);
}

static void fill_result(acc_job *job, iop_tensor out, double value) {
    if (!iop_present(&out)) return;
    const iop_tensor result = acc_result(job, out, out.dtype);
    job->kernels->fill(job, result, value);
    acc_deliver(job, out, result);
}

void acc_attend(acc_job *job, acc_attention *p) {
    const iop_attention_args *a = &p->args;
    if (!has_plain_visibility(job, a)) return;
    const int64_t tokens = a->q.shape[0], sequences = a->q_starts.shape[0] - 1;
    const int64_t keys = iop_present(&a->k) ? a->k.shape[0] : iop_min(a->k_cache.shape[0], a->block_table.shape[1]);
    if (sequences == 0 || keys == 0) {
        fill_result(job, a->out, 0);
        fill_result(job, a->lse, -INFINITY);
        return;
    }
    job->waits = !iop_present(&a->host_q_starts) || !iop_present(&a->host_kv_lens);
    p->capacity = p->by_token ? tokens : iop_min(tokens, sequences);
    p->plan = acc_scratch(job, IOP_U8, ACC_SHAPE(acc_lay_out_plan(p).device_bytes));
    if (job->dry)
        follow_plan(job, p, NULL);
    else if (job->capture)
        capture(job, p);
    else
        plan_and_run(job, p);
}
