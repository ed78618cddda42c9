/* acc_kernels on the shim's functions, none of which needs a workspace of ours. */
#include "kunlun/kunlun.h"

_Static_assert((int)IOP_XPU_BOOL == (int)ACC_BOOL, "masks pass to the shim as they are");

#define QUEUE(job, function, ...)                                                                                      \
    do {                                                                                                               \
        if ((job)->status == IOP_OK && !(job)->dry)                                                                    \
            (job)->status = XPU((job)->device, iop_xpu_##function, (job)->stream, __VA_ARGS__);                        \
    } while (0)

static iop_tensor read_view(acc_job *job, iop_tensor view) {
    if (acc_is_dense(view)) return view;
    const iop_tensor dense = acc_scratch_like(job, view, view.dtype);
    QUEUE(job, read_view, &dense, &view);
    return dense;
}

static iop_tensor cast(acc_job *job, iop_tensor from, int32_t dtype) {
    if (from.dtype == dtype) return from;
    const iop_tensor to = acc_scratch_like(job, from, dtype);
    QUEUE(job, cast, &to, &from);
    return to;
}

static void copy(acc_job *job, iop_tensor to, iop_tensor from) {
    from = acc_broadcast(from, to);
    if (acc_is_dense(to) && to.dtype == from.dtype) {
        QUEUE(job, read_view, &to, &from);
        return;
    }
    from = read_view(job, from);
    if (to.dtype != from.dtype && iop_element_bytes(to.dtype) == iop_element_bytes(from.dtype))
        from = cast(job, from, IOP_F32);
    if (acc_is_dense(to)) {
        QUEUE(job, cast, &to, &from);
        return;
    }
    from = cast(job, from, to.dtype);
    QUEUE(job, write_view, &to, &from);
}

static void fill(acc_job *job, iop_tensor x, double value) {
    QUEUE(job, fill, &x, value);
}

static void fill_where(acc_job *job, iop_tensor x, iop_tensor mask, double value) {
    const iop_tensor filler = acc_scratch_like(job, x, x.dtype), before = acc_duplicate(job, x, x.dtype);
    mask = read_view(job, acc_broadcast(mask, x));
    fill(job, filler, value);
    QUEUE(job, select, &x, &mask, &filler, &before);
}

static void select_rows(acc_job *job, iop_tensor out, iop_tensor table, iop_tensor rows) {
    QUEUE(job, gather, &out, &table, &rows);
}

static void clamp(acc_job *job, iop_tensor out, iop_tensor indices, int64_t low, int64_t high) {
    QUEUE(job, clamp, &out, &indices, low, high);
}

static void differ(acc_job *job, iop_tensor mask, iop_tensor a, iop_tensor b) {
    QUEUE(job, differ, &mask, &a, &b);
}

static void any(acc_job *job, iop_tensor one, iop_tensor mask) {
    QUEUE(job, any, &one, &mask);
}

static void add(acc_job *job, iop_tensor out, iop_tensor a, iop_tensor b) {
    b = read_view(job, acc_broadcast(b, a));
    QUEUE(job, add, &out, &a, &b);
}

static void multiply(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor weight) {
    for (int64_t head = 0; head < out.shape[0]; head++) {
        const iop_tensor product = acc_item(out, head), rows = acc_item(x, head), matrix = acc_item(weight, head);
        QUEUE(job, multiply, &product, &rows, &matrix);
    }
}

static void rotate(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor cos, iop_tensor sin, int32_t style) {
    (void)style; /* interleaved, without rotates_halves */
    QUEUE(job, rotate, &out, &x, &cos, &sin);
}

static iop_tensor stored_cache(acc_job *job, iop_tensor cache) {
    cache = acc_swap(cache, 1, 2);
    acc_needs(job, acc_is_dense(cache), "each cache dense, apart and head-major");
    return cache;
}

/* The rows, and after them what slot 0 holds now, in the order of `sources`. */
static iop_tensor rows_to_write(acc_job *job, iop_tensor rows, iop_tensor cache, iop_tensor sources) {
    const int64_t tokens = rows.shape[0];
    const iop_tensor offered = acc_scratch_like(job, acc_slice(rows, 0, 0, tokens + 1), rows.dtype);
    const iop_tensor chosen = acc_scratch_like(job, offered, rows.dtype);
    copy(job, acc_slice(offered, 0, 0, tokens), rows);
    copy(job, acc_item(offered, tokens), acc_item(acc_item(cache, 0), 0));
    select_rows(job, chosen, offered, sources);
    return chosen;
}

static iop_tensor at_least(acc_job *job, iop_tensor slots, int64_t low, iop_tensor *raised) {
    const iop_tensor clamped = acc_scratch_like(job, slots, IOP_I32);
    *raised = acc_scratch_like(job, slots, ACC_BOOL);
    clamp(job, clamped, slots, low, INT32_MAX);
    differ(job, *raised, slots, clamped);
    return clamped;
}

/* Nothing says that the vendor's kernel skips a negative slot. So padding repeats the write of the highest slot, and
 * one more token, which ranks between padding and slot 0, rewrites slot 0 as it is if nothing else is written. */
static void write_cache(acc_job *job, const iop_kv_write_args *a, int32_t cache_layout) {
    (void)cache_layout;
    const iop_tensor k_cache = stored_cache(job, a->k_cache), v_cache = stored_cache(job, a->v_cache);
    const int64_t tokens = a->slots.shape[0];
    const iop_tensor ranks = acc_scratch(job, IOP_I32, ACC_SHAPE(tokens + 1));
    iop_tensor padding;
    copy(job, acc_slice(ranks, 0, 0, tokens), a->slots);
    fill(job, acc_slice(ranks, 0, tokens, 1), -1);
    const iop_tensor offered = at_least(job, ranks, 0, &padding);
    fill_where(job, acc_slice(ranks, 0, 0, tokens), acc_slice(padding, 0, 0, tokens), -2);

    const iop_tensor best = acc_scratch(job, IOP_I64, ACC_SHAPE(1)), own = acc_scratch_like(job, ranks, IOP_I64);
    const iop_tensor sources = acc_scratch_like(job, ranks, IOP_I64), slots = acc_scratch_like(job, ranks, IOP_I32);
    QUEUE(job, arg_max, &best, &ranks);
    QUEUE(job, count_up, &own);
    const iop_tensor repeated = read_view(job, acc_broadcast(best, own));
    QUEUE(job, select, &sources, &padding, &repeated, &own);
    select_rows(job, slots, offered, sources);
    const iop_tensor k = rows_to_write(job, a->k, a->k_cache, sources),
                     v = rows_to_write(job, a->v, a->v_cache, sources);
    QUEUE(job, write_cache, &k, &v, &slots, &k_cache, &v_cache);
}

static void attend(acc_job *job, const acc_attention *p, const acc_batch *b) {
    const bool paged = iop_present(&p->block_table);
    const iop_tensor k = paged ? stored_cache(job, p->k) : p->k, v = paged ? stored_cache(job, p->v) : p->v;
    if (!b || !acc_needs(job, b->keys < INT32_MAX, "fewer than 2^31 keys in a batch")) return;
    const iop_xpu_attention attention = {.q = acc_slice(p->rows, 0, 0, b->rows),
                                         .out = acc_slice(p->out_rows, 0, 0, b->rows),
                                         .k = k,
                                         .v = v,
                                         .block_table =
                                             paged ? acc_slice(p->block_table, 0, 0, b->entries) : p->block_table,
                                         .q_starts = {b->row_starts, p->row_starts.data, b->entries + 1},
                                         .kv_starts = {b->key_starts, p->key_starts.data, b->entries + 1},
                                         .kv_lens = {b->key_lens, p->key_lens.data, b->entries},
                                         .most_queries = b->most_rows,
                                         .most_keys = b->most_keys,
                                         .scale = (float)p->args.scale,
                                         .causal = p->args.causal};
    if (paged && b->most_rows == 1)
        QUEUE(job, decode, &attention);
    else
        QUEUE(job, prefill, &attention);
}

const acc_kernels kunlun_kernels = {copy, fill, fill_where, select_rows, clamp,       differ,
                                    any,  add,  multiply,   rotate,      write_cache, attend};

void kunlun_attention(acc_job *job, const void *args) {
    const iop_attention_args *a = args;
    const int32_t dtype = a->q.dtype;
    if (iop_present(&a->k)) {
        acc_needs(job, dtype == IOP_BF16, "queries in bf16 with contiguous keys");
    } else {
        acc_needs(job, iop_element_bytes(dtype) == 2 && a->k_cache.dtype == dtype && a->v_cache.dtype == dtype,
                  "queries and caches all in f16 or all in bf16");
        acc_needs(job, a->k_cache.shape[1] <= IOP_XPU_MAX_BLOCK_SIZE, "blocks of at most %d", IOP_XPU_MAX_BLOCK_SIZE);
    }
    acc_needs(job, a->q.shape[2] == IOP_XPU_HEAD_SIZE && a->out.shape[2] == IOP_XPU_HEAD_SIZE, "heads of size %d",
              IOP_XPU_HEAD_SIZE);
    acc_needs(job, a->scale > 0, "a positive scale");
    if (acc_needs(job, !iop_present(&a->lse) && a->shard_count == 1, "a call without lse and shards"))
        acc_attend(job, &(acc_attention){.args = *a});
}
