/* attention and mla_attention: from their arguments to one problem, and the choice of its main kernel. */
#include "cache_rows.cuh"
#include "operators.cuh"
#include "problem.cuh"

namespace {

constexpr int ONE_PIECE = 30;

int64_t used_stride(const iop_tensor &tensor, int axis) {
    return tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
}

/* [rows, heads, width] */
operand dense_operand(const iop_tensor &rows) {
    return {at(rows), {0, used_stride(rows, 0), used_stride(rows, 1)}, {}, {}, 0, ONE_PIECE, (int)rows.shape[2]};
}

operand cache_operand(const iop_tensor &cache, const iop_tensor &scale) {
    operand result = {at(cache), {}, at(scale), {0, 0, scale.strides[0]}, 0, ONE_PIECE, (int)cache.shape[3]};
    for (int axis = 0; axis < 3; axis++) {
        result.strides[axis] = used_stride(cache, axis);
        if (has_row_scales(scale)) result.scale_strides[axis] = scale.strides[axis];
    }
    return result;
}

/* The heads of an MLA cache are the pieces of its one row. */
operand latent_operand(const iop_tensor &cache, const iop_tensor &scale) {
    operand result = cache_operand(cache, scale);
    result.piece_stride = result.strides[2];
    result.strides[2] = 0;
    if (cache.shape[2] > 1) result.piece_shift = __builtin_ctz(result.width);
    result.width *= (int)cache.shape[2];
    return result;
}

int64_t limit_or_none(int64_t value, bool given) {
    return given ? lesser(value, NO_LIMIT - 1) : NO_LIMIT;
}

/* What the two operators' arguments have in common. */
template <class Args>
attention_problem problem_of(job &j, const Args &a) {
    attention_problem p = {};
    if (a.out.shape[0] * a.out.shape[1] >= MOST_KEYS || a.q_starts.shape[0] >= MOST_KEYS)
        j.fail(IOP_ERR_UNSUPPORTED, "cuda: the call has %lld tokens of %lld heads, expected under 2^30 in all",
               (long long)a.out.shape[0], (long long)a.out.shape[1]);
    p.out = a.out;
    p.lse = a.lse;
    p.tokens = (int)a.out.shape[0];
    p.heads = (int)a.out.shape[1];
    p.sequences = (int)a.q_starts.shape[0] - 1;
    p.q_starts = j.indices(a.q_starts, "q_starts", 0, p.tokens);
    p.draft_lens = j.indices(a.draft_lens, "draft_lens", 0, a.draft_mask.shape[1]);
    p.draft_mask = (const uint8_t *)a.draft_mask.data;
    p.draft_stride = a.draft_mask.strides[0];
    p.draft_width = present(a.draft_mask) ? a.draft_mask.shape[1] : -1;
    p.window = p.chunk = p.lookahead = NO_LIMIT;
    p.shard = {a.shard_count, a.shard_index, a.shard_stride};
    p.longest = (int)lesser(a.max_kv_len, MOST_KEYS);
    p.scale = (float)a.scale;
    p.causal = a.causal;
    return p;
}

template <class Args>
void add_pages(job &j, attention_problem &p, const Args &a, const iop_tensor &cache) {
    p.blocks = cache.shape[0];
    p.block_size = cache.shape[1];
    /* The longest sequence whose keys the table holds ends just before the first key that it does not. */
    const int64_t held = lesser(lesser(a.block_table.shape[1], MOST_KEYS) * lesser(p.block_size, MOST_KEYS), MOST_KEYS);
    p.longest = (int)lesser(p.longest, p.shard.position_of((int)held));
    p.block_table = j.indices(a.block_table, "block_table", 0, p.blocks - 1);
    p.kv_lens = j.indices(a.kv_lens, "kv_lens", 0, p.longest);
}

struct main_kernel {
    const char *name;
    void (*run)(job &j, attention_problem &p);
};

main_kernel fastest_kernel(const gpu &device, const attention_problem &p) {
    if constexpr (HAS_SM90A_CODE)
        if (wgmma_takes(device, p)) return {"attention_wgmma", run_wgmma};
    if (mma_takes(device, p)) return {"attention_mma", run_mma};
    return {"attention_general", run_general};
}

void solve(job &j, attention_problem &p) {
    if (p.blocks > INT32_MAX || p.block_size > MOST_KEYS)
        j.fail(IOP_ERR_UNSUPPORTED, "cuda: the keys are %lld blocks of %lld rows, expected at most 2^31 - 1 of 2^30",
               (long long)p.blocks, (long long)p.block_size);
    if (j.status != IOP_OK) return;
    p.group = p.heads / p.key_heads;
    reserve_plan(j, p);

    const main_kernel kernel = fastest_kernel(j.device, p);
    j.name_kernel(kernel.name);
    if (j.is_query) return;
    kernel.run(j, p);
    launch_finisher(j, p);
}

} // namespace

void attention(job &j, const iop_attention_args &a) {
    attention_problem p = problem_of(j, a);
    p.q[0] = dense_operand(a.q);
    if (present(a.k)) {
        p.k[0] = dense_operand(a.k);
        p.v = dense_operand(a.v);
        p.key_heads = (int)a.k.shape[1];
        p.blocks = 1;
        p.block_size = a.k.shape[0];
        p.kv_starts = j.indices(a.kv_starts, "kv_starts", 0, p.block_size);
    } else {
        p.k[0] = cache_operand(a.k_cache, a.k_scale);
        p.v = cache_operand(a.v_cache, a.v_scale);
        p.key_heads = (int)a.k_cache.shape[2];
        add_pages(j, p, a, a.k_cache);
    }
    p.last_visible = j.indices(a.last_visible, "last_visible", INT64_MIN, INT64_MAX);
    p.slopes = at(a.alibi_slopes);
    p.sinks = at(a.sinks);
    p.window = limit_or_none(a.sliding_window, a.sliding_window);
    p.chunk = limit_or_none(a.chunk, a.chunk);
    p.lookahead = limit_or_none(a.lookahead.value, a.lookahead.given);
    p.softcap = (float)a.softcap;
    solve(j, p);
}

void mla_attention(job &j, const iop_mla_attention_args &a) {
    attention_problem p = problem_of(j, a);
    p.latent = true;
    p.key_heads = 1;
    p.q[0] = dense_operand(a.q_latent);
    p.q[0].scale = at(a.q_latent_scale);
    p.q[0].scale_strides[2] = 1;
    p.q[0].scale_divides = true;
    p.q[1] = dense_operand(a.q_rope);
    p.v = p.k[0] = latent_operand(a.latent_cache, a.latent_scale);
    p.k[1] = latent_operand(a.rope_cache, {});
    add_pages(j, p, a, a.latent_cache);
    solve(j, p);
}
