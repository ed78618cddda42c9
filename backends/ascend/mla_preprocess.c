/* mla_preprocess as aclnnMlaProlog. That operator cannot skip a slot, and it reads interleaved pairs but writes halves.
 * So it fills small caches in the workspace, whose rows are put in order and then written like any others. */
#include "ascend/launch.h"

enum { BLOCK_SIZE = 16, MAX_TOKENS = 1 << 20 };

static bool is_supported(acc_job *job, const iop_mla_preprocess_args *a) {
    acc_needs(job, a->x.dtype == IOP_BF16, "x in bf16");
    acc_needs(job, iop_present(&a->q_latent) && !iop_present(&a->q_latent_scale), "an absorbed query in bf16");
    acc_needs(job, !iop_present(&a->q_norm_bias) && !iop_present(&a->q_compressed),
              "a call without q_norm_bias and q_compressed");
    acc_needs(job,
              mla_takes_hidden(a->x.shape[1]) && a->q_norm.shape[0] == MLA_QUERY_RANK &&
                  a->kv_norm.shape[0] == MLA_LATENT && a->q_rope.shape[2] == MLA_ROTARY &&
                  a->w_up.shape[0] == a->q_heads * (MLA_PLAIN + MLA_ROTARY),
              "a hidden size of 7168 or 7680, a query rank of 1536, a latent size of 512 and heads of 128 + 64");
    acc_needs(job, mla_takes_heads(a->q_heads), "a power of two of heads, up to 128");
    return acc_needs(job, a->x.shape[0] <= MAX_TOKENS, "at most %d tokens", MAX_TOKENS);
}

static acc_angles angles_of(acc_job *job, const iop_mla_preprocess_args *a) {
    if (iop_present(&a->cos)) {
        return acc_spread_angles(job, acc_slice(a->cos, 1, 0, MLA_ROTARY / 2), acc_slice(a->sin, 1, 0, MLA_ROTARY / 2),
                                 IOP_BF16, IOP_ROPE_HALF);
    }
    const iop_rope_args rope = {.positions = a->positions, .cos_sin_table = a->cos_sin_table};
    return acc_look_up_angles(job, &rope, IOP_BF16, IOP_ROPE_HALF);
}

static acc_angles no_rotation(acc_job *job, iop_tensor like) {
    acc_angles angles = {.cos = acc_scratch_like(job, like, IOP_BF16)};
    angles.sin = acc_scratch_like(job, like, IOP_BF16);
    ascend_fill(job, angles.cos, 1);
    ascend_fill(job, angles.sin, 0);
    return angles;
}

typedef struct prolog_results {
    iop_tensor q_latent, q_rope; /* [T, H, C] and [T, H, R] */
    iop_tensor latent, k_rope;   /* [T, 1, C] and [T, 1, R] */
} prolog_results;

static prolog_results run_prolog(acc_job *job, const iop_mla_preprocess_args *a, const acc_angles *angles) {
    const int64_t tokens = a->x.shape[0], blocks = iop_ceil_div(tokens, BLOCK_SIZE);
    const int64_t q_panels = MLA_QUERY_RANK / ACL_NZ_TILE, kv_panels = (MLA_LATENT + MLA_ROTARY) / ACL_NZ_TILE;
    const iop_tensor down = ascend_tiled(job, &a->w_down), up = ascend_tiled(job, &a->w_up);
    const iop_tensor q_down = acc_slice(down, 0, a->kv_first ? kv_panels : 0, q_panels);
    const iop_tensor kv_down = acc_slice(down, 0, a->kv_first ? 0 : q_panels, kv_panels);
    const iop_tensor w_uk =
        acc_dense(job, iop_present(&a->w_uk) ? a->w_uk : acc_swap(acc_weight(job, &a->w_uk_t), 1, 2), IOP_BF16);
    const iop_tensor x = acc_dense(job, a->x, IOP_BF16), q_norm = acc_dense(job, a->q_norm, IOP_BF16);
    const iop_tensor kv_norm = acc_dense(job, a->kv_norm, IOP_BF16), slots = ascend_count_up(job, IOP_I64, tokens, 1);
    const iop_tensor latent = acc_scratch(job, IOP_BF16, ACC_SHAPE(blocks, BLOCK_SIZE, 1, MLA_LATENT));
    const iop_tensor k_rope = acc_scratch(job, IOP_BF16, ACC_SHAPE(blocks, BLOCK_SIZE, 1, MLA_ROTARY));
    const iop_tensor q_latent = acc_result(job, a->q_latent, IOP_BF16);
    const iop_tensor q_rope = acc_scratch_like(job, a->q_rope, IOP_BF16);
    char cache_mode[] = "PA_BSND";
    ACLNN(job, MlaProlog, TENSOR(x), ascend_tensor(&launch, q_down, ACL_FORMAT_FRACTAL_NZ),
          ascend_tensor(&launch, up, ACL_FORMAT_FRACTAL_NZ), TENSOR(w_uk),
          ascend_tensor(&launch, kv_down, ACL_FORMAT_FRACTAL_NZ), TENSOR(q_norm), TENSOR(kv_norm), TENSOR(angles->sin),
          TENSOR(angles->cos), TENSOR(slots), TENSOR(latent), TENSOR(k_rope), NULL, NULL, NULL, NULL, NULL, NULL, NULL,
          a->eps, a->eps, cache_mode, TENSOR(q_latent), TENSOR(q_rope));
    return (prolog_results){q_latent, q_rope, acc_reshape(latent, ACC_SHAPE(tokens, 1, MLA_LATENT)),
                            acc_reshape(k_rope, ACC_SHAPE(tokens, 1, MLA_ROTARY))};
}

/* With pairs in halves, the prolog has only reordered the values, and they are rotated here. */
static void restore_order(acc_job *job, iop_tensor out, iop_tensor halves, const acc_angles *angles, int32_t style) {
    ascend_copy(job, acc_pairs(out, IOP_ROPE_INTERLEAVED), acc_pairs(halves, IOP_ROPE_HALF));
    if (style == IOP_ROPE_HALF) acc_rotate(job, out, angles, style);
}

void ascend_mla_preprocess(acc_job *job, const void *args) {
    const iop_mla_preprocess_args *a = args;
    if (!is_supported(job, a)) return;
    const acc_angles angles = angles_of(job, a);
    const acc_angles fused = a->style == IOP_ROPE_HALF ? no_rotation(job, angles.cos) : angles;
    const prolog_results found = run_prolog(job, a, &fused);
    acc_deliver(job, a->q_latent, found.q_latent);
    restore_order(job, a->q_rope, found.q_rope, &angles, a->style);
    const iop_tensor k_rope = acc_scratch_like(job, found.k_rope, IOP_BF16);
    restore_order(job, k_rope, found.k_rope, &angles, a->style);
    if (iop_present(&a->latent)) ascend_copy(job, acc_repeat(a->latent, 1, 1), found.latent);
    if (iop_present(&a->k_rope)) ascend_copy(job, acc_repeat(a->k_rope, 1, 1), k_rope);
    const iop_kv_write_args write = {
        .k = found.latent, .v = k_rope, .slots = a->slots, .k_cache = a->latent_cache, .v_cache = a->rope_cache};
    acc_write_cache(job, write, a->cache_layout);
}
