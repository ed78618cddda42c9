/* Attention as aclnnFusedInferAttentionScoreV3. Whole sequences go in the layout TND. Where CANN documents only decode
 * (MLA, blocks of another size than 128, wide heads), and for shards, each query is a sequence of one, in BSND. */
#include <float.h>
#include <stdlib.h>

#include "ascend/launch.h"
#include "common/visibility.h"

enum { PREFILL_BLOCK_SIZE = 128, MAX_TND_SEQUENCES = 4096, MAX_TND_HEAD_SIZE = 256, MAX_BATCH = 65536 };

static const iop_tensor absent;

static iop_tensor first_rows(const acc_attention *p, iop_tensor rows, int64_t count) {
    if (!iop_present(&rows)) return absent;
    rows = acc_slice(rows, 0, 0, count);
    return p->by_token ? acc_repeat(rows, 1, 1) : rows;
}

/* [blocks, block_size, heads * D], or for NZ [blocks, 1, D / 16, block_size, 16]. */
static iop_tensor keys_of(acc_job *job, const acc_attention *p, iop_tensor keys, int64_t count) {
    if (!iop_present(&keys)) return absent;
    if (keys.rank == 3) return acc_slice(keys, 0, 0, count);
    keys = ascend_stored_cache(job, keys, p->cache_layout);
    if (p->cache_layout == IOP_CACHE_NZ) return acc_repeat(keys, 1, 1);
    return acc_reshape(keys, ACC_SHAPE(keys.shape[0], keys.shape[1], keys.shape[2] * keys.shape[3]));
}

void ascend_issue_attention(acc_job *job, const acc_attention *p, const acc_batch *b) {
    const iop_attention_args *a = &p->args;
    const cann_api *api = ascend_api(job->device);
    const bool paged = iop_present(&p->block_table), masked = a->causal && !p->by_token,
               with_lse = iop_present(&a->lse);
    acc_needs(job, b->blocks <= a->k_cache.shape[0],
              "a cache of at least the %" PRId64 " blocks that the batch reads, a shared one counted each time",
              b->blocks);
    const iop_tensor k = keys_of(job, p, p->k, b->keys), v = keys_of(job, p, p->v, b->keys);
    const iop_tensor k_rope = keys_of(job, p, p->rope_cache, 0);
    const iop_tensor mask = acc_view(((const ascend_device *)job->device)->causal_mask, ACC_BOOL,
                                     ACC_SHAPE(ACL_CAUSAL_MASK_SIZE, ACL_CAUSAL_MASK_SIZE));
    const int64_t heads = a->q.shape[1], key_heads = iop_present(&k_rope) ? 1 : p->k.shape[p->k.rank - 2];
    const iop_tensor lse =
        acc_reshape(p->lse_rows, p->by_token ? ACC_SHAPE(b->rows, heads, 1, 1) : ACC_SHAPE(b->rows, heads, 1));
    char by_token[] = "BSND", by_sequence[] = "TND";
    ACLNN_PLANNED_BY(job, FusedInferAttentionScoreV3,
                     job->dry ? api->aclnnFusedInferAttentionScoreV3GetMaxWorkspaceSize
                              : api->aclnnFusedInferAttentionScoreV3GetWorkspaceSize,
                     TENSOR(first_rows(p, p->rows, b->rows)), ascend_list(&launch, acc_repeat(k, 0, 1)),
                     ascend_list(&launch, acc_repeat(v, 0, 1)), NULL, TENSOR(masked ? mask : absent),
                     p->by_token ? NULL : ascend_array(&launch, b->row_ends, b->entries),
                     ascend_array(&launch, b->key_limits, b->entries), NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                     TENSOR(paged ? acc_slice(p->block_table, 0, 0, b->entries) : absent), NULL, NULL, NULL, NULL, NULL,
                     NULL, NULL, NULL, NULL, TENSOR(first_rows(p, p->rope_rows, b->rows)), TENSOR(k_rope), NULL, heads,
                     a->scale, INT32_MAX, INT32_MAX, p->by_token ? by_token : by_sequence, key_heads,
                     masked ? ACL_SPARSE_CAUSAL : ACL_SPARSE_NONE, 0, paged ? a->k_cache.shape[1] : 0, 0, with_lse, 0,
                     0, TENSOR(first_rows(p, p->out_rows, b->rows)), TENSOR(lse));
}

/* CANN's bound reads how many lengths there are, but not their values. */
static void measure_largest(acc_job *job, const acc_attention *p) {
    int64_t *lengths = calloc((size_t)p->capacity, sizeof *lengths);
    if (!lengths) acc_fail(job, IOP_ERR_NO_MEMORY, "cannot allocate %" PRId64 " lengths", p->capacity);
    ascend_issue_attention(job, p,
                           &(acc_batch){.entries = p->capacity,
                                        .rows = p->args.q.shape[0],
                                        .keys = p->args.k.shape[0],
                                        .row_ends = lengths,
                                        .key_limits = lengths});
    free(lengths);
}

void ascend_attend(acc_job *job, const acc_attention *p, const acc_batch *batch) {
    acc_needs(job, p->capacity <= (p->by_token ? MAX_BATCH : MAX_TND_SEQUENCES), "at most %d %s in this call",
              p->by_token ? MAX_BATCH : MAX_TND_SEQUENCES, p->by_token ? "queries" : "sequences");
    if (job->status != IOP_OK) return;
    if (job->dry)
        measure_largest(job, p);
    else
        (job->capture ? ascend_capture_attention : ascend_issue_attention)(job, p, batch);
}

static void expect_16_bit(acc_job *job, const iop_tensor *q, const iop_tensor *k, const iop_tensor *v) {
    acc_needs(job, iop_element_bytes(q->dtype) == 2, "queries in f16 or bf16");
    acc_needs(job, !iop_present(k) || (k->dtype == q->dtype && v->dtype == q->dtype), "caches of the queries' type");
}

void ascend_attention(acc_job *job, const void *args) {
    const iop_attention_args *a = args;
    const bool paged = !iop_present(&a->k);
    const int64_t heads = a->q.shape[1], size = a->q.shape[2], value_size = a->out.shape[2];
    const int64_t key_heads = paged ? a->k_cache.shape[2] : a->k.shape[1], block_size = a->k_cache.shape[1];
    acc_attention problem = {.args = *a};
    problem.by_token = paged && (a->shard_count > 1 || block_size != PREFILL_BLOCK_SIZE || size > MAX_TND_HEAD_SIZE);
    expect_16_bit(job, &a->q, &a->k_cache, &a->v_cache);
    acc_needs(job, heads <= 256 && heads / key_heads <= 64, "at most 256 heads, and 64 for each key head");
    acc_needs(job, size % 16 == 0 && size <= (paged ? 512 : MAX_TND_HEAD_SIZE),
              "a head size that is a multiple of 16 up to %d, not %" PRId64, paged ? 512 : MAX_TND_HEAD_SIZE, size);
    acc_needs(job, value_size == size || (!paged && size == 192 && value_size == 128),
              "values as wide as keys, or contiguous ones of 128 with keys of 192");
    acc_needs(job, !paged || (block_size % 16 == 0 && block_size <= 512),
              "a block size that is a multiple of 16 up to 512, not %" PRId64, block_size);
    if (acc_needs(job, !paged || key_heads * size <= 65535, "at most 65535 values in a slot"))
        acc_attend(job, &problem);
}

void ascend_mla_attention(acc_job *job, const void *args) {
    const iop_mla_attention_args *a = args;
    acc_attention problem = {.args = iop_mla_as_attention(a),
                             .q_rope = a->q_rope,
                             .rope_cache = a->rope_cache,
                             .cache_layout = a->cache_layout,
                             .by_token = true};
    problem.args.host_q_starts = a->host_q_starts;
    problem.args.host_kv_lens = a->host_kv_lens;
    const int64_t block_size = a->latent_cache.shape[1];
    expect_16_bit(job, &a->q_latent, &a->latent_cache, &a->rope_cache);
    acc_needs(job, a->q_latent.shape[2] == MLA_LATENT && a->q_rope.shape[2] == MLA_ROTARY,
              "a latent size of 512 and a rotary size of 64");
    acc_needs(job, mla_takes_heads(a->q_latent.shape[1]), "a power of two of heads, up to 128");
    if (acc_needs(job, block_size == 128 || (block_size == 16 && a->cache_layout != IOP_CACHE_NZ),
                  "a block size of 128, or unless NZ of 16"))
        acc_attend(job, &problem);
}

/* CANN does not say what becomes of an lse of -infinity, so such parts get zeros and a weight that vanishes. */
void ascend_merge_attention(acc_job *job, const void *args) {
    static const double empty = -FLT_MAX / 4, empty_below = -FLT_MAX / 8;
    const iop_merge_attention_args *a = args;
    const int64_t parts = a->outs.shape[0], rows = a->outs.shape[1] * a->outs.shape[2], size = a->outs.shape[3];
    acc_needs(job, parts <= ASCEND_MAX_LIST, "at most %d parts", ASCEND_MAX_LIST);
    if (!acc_needs(job, size % 8 == 0 && size <= 512, "a head size that is a multiple of 8 up to 512")) return;
    const iop_tensor outs = acc_reshape(acc_duplicate(job, a->outs, IOP_F32), ACC_SHAPE(parts, rows, size));
    const iop_tensor lses = acc_reshape(acc_duplicate(job, a->lses, IOP_F32), ACC_SHAPE(parts, rows));
    const iop_tensor ignored = ascend_below(job, lses, empty_below);
    ascend_fill_where(job, outs, acc_repeat(ignored, 2, 1), 0);
    ascend_fill_where(job, lses, ignored, empty);

    const bool with_lse = iop_present(&a->lse);
    const iop_tensor out = acc_result(job, a->out, IOP_F32), lse = with_lse ? acc_result(job, a->lse, IOP_F32) : absent;
    ACLNN(job, AttentionUpdate, ascend_list(&launch, lses), ascend_list(&launch, outs), with_lse,
          TENSOR(acc_reshape(out, ACC_SHAPE(rows, size))), TENSOR(acc_reshape(lse, ACC_SHAPE(rows))));
    acc_deliver(job, a->out, out);
    if (!with_lse) return;
    ascend_fill_where(job, lse, ascend_below(job, lse, empty_below), -INFINITY);
    acc_deliver(job, a->lse, lse);
}
