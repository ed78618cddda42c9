/* aclnnMlaProlog without quantisation. */
#include <stdlib.h>

#include "ascend/stub/stub.h"

enum { MAX_HIDDEN = 7680, HEAD_SIZE = MLA_PLAIN + MLA_ROTARY, MAX_HEADS = 128, KV_SIZE = MLA_LATENT + MLA_ROTARY };
enum { X, W_DQ, W_UQ_QR, W_UK, W_DKV_KR, Q_NORM, KV_NORM, SIN, COS, SLOTS, LATENT_CACHE, ROPE_CACHE, Q_LATENT, Q_ROPE };

typedef struct token_values {
    float x[MAX_HIDDEN], compressed[MLA_QUERY_RANK], kv[KV_SIZE], q[MAX_HEADS * HEAD_SIZE];
} token_values;

static float rounded(float value) {
    return iop_bf16_to_f32(iop_f32_to_bf16(value));
}

/* The weight is [n / 16, k / 16, 16, 16]: each run of 16 outputs has its depth in order. */
static void multiply_tiles(float *out, const float *x, const iop_tensor *weight) {
    const int64_t depth = weight->shape[1] * ACL_NZ_TILE;
    const uint16_t *codes = weight->data;
    for (int64_t panel = 0; panel < weight->shape[0]; panel++) {
        float sums[ACL_NZ_TILE] = {0};
        for (int64_t k = 0; k < depth; k++, codes += ACL_NZ_TILE) {
#pragma GCC unroll 1
            for (int lane = 0; lane < ACL_NZ_TILE; lane++)
                sums[lane] += x[k] * iop_bf16_to_f32(codes[lane]);
        }
        for (int lane = 0; lane < ACL_NZ_TILE; lane++)
            out[panel * ACL_NZ_TILE + lane] = rounded(sums[lane]);
    }
}

static void normalize(float *values, const iop_tensor *gamma, double eps) {
    const int64_t size = gamma->shape[0];
    const float factor = (float)(1 / sqrt(stub_dot(values, values, size) / (double)size + eps));
    for (int64_t i = 0; i < size; i++)
        values[i] = rounded(values[i] * factor * iop_float_at(gamma, i));
}

/* Reads interleaved pairs and writes halves. */
static void rotate(const iop_tensor *out, int64_t row, const float *pairs, const iop_tensor *t, int64_t token) {
    const int64_t half = MLA_ROTARY / 2;
    for (int64_t i = 0; i < MLA_ROTARY; i++) {
        const float *pair = pairs + i % half * 2, own = pair[i / half], turned = i < half ? -pair[1] : pair[0];
        const int64_t angle = token * MLA_ROTARY + i;
        iop_set_float(out, row * MLA_ROTARY + i,
                      own * iop_float_at(&t[COS], angle) + turned * iop_float_at(&t[SIN], angle));
    }
}

static void absorb(const iop_tensor *t, int64_t row, int64_t head, const float *plain) {
    float sums[MLA_LATENT] = {0}, weights[MLA_LATENT];
    for (int64_t n = 0; n < MLA_PLAIN; n++) {
        stub_read_row(&t[W_UK], (head * MLA_PLAIN + n) * MLA_LATENT, MLA_LATENT, weights);
        for (int64_t i = 0; i < MLA_LATENT; i++)
            sums[i] += plain[n] * weights[i];
    }
    for (int64_t i = 0; i < MLA_LATENT; i++)
        iop_set_float(&t[Q_LATENT], row * MLA_LATENT + i, sums[i]);
}

static const char *run_token(const stub_task *task, const iop_tensor *t, int64_t token, token_values *v) {
    const int64_t hidden = t[X].shape[1], heads = t[W_UK].shape[0], slot = iop_index_at(&t[SLOTS], token);
    if (slot < 0 || slot >= t[LATENT_CACHE].shape[0] * t[LATENT_CACHE].shape[1]) return "a slot is out of range";
    stub_read_row(&t[X], token * hidden, hidden, v->x);
    multiply_tiles(v->compressed, v->x, &t[W_DQ]);
    normalize(v->compressed, &t[Q_NORM], task->floats[0]);
    multiply_tiles(v->q, v->compressed, &t[W_UQ_QR]);
    for (int64_t head = 0; head < heads; head++) {
        absorb(t, token * heads + head, head, v->q + head * HEAD_SIZE);
        rotate(&t[Q_ROPE], token * heads + head, v->q + head * HEAD_SIZE + MLA_PLAIN, t, token);
    }
    multiply_tiles(v->kv, v->x, &t[W_DKV_KR]);
    normalize(v->kv, &t[KV_NORM], task->floats[1]);
    for (int64_t i = 0; i < MLA_LATENT; i++)
        iop_set_float(&t[LATENT_CACHE], slot * MLA_LATENT + i, v->kv[i]);
    rotate(&t[ROPE_CACHE], slot, v->kv + MLA_LATENT, t, token);
    return NULL;
}

static const char *prolog(const stub_task *task, const iop_tensor *t) {
    token_values *values = calloc(1, sizeof *values);
    const char *failure = values ? NULL : stub_no_memory;
    for (int64_t token = 0; !failure && token < t[X].shape[0]; token++)
        failure = run_token(task, t, token, values);
    free(values);
    return failure;
}

static bool is_tiled(const aclTensor *weight, int64_t depth, int64_t outputs) {
    return weight && weight->format == ACL_FORMAT_FRACTAL_NZ &&
           is_exactly(&(aclTensor){weight->view, ACL_FORMAT_ND}, IOP_BF16,
                      ACC_SHAPE(outputs / ACL_NZ_TILE, depth / ACL_NZ_TILE, ACL_NZ_TILE, ACL_NZ_TILE));
}

#define IS_BF16(tensor, ...) is_exactly(tensor, IOP_BF16, ACC_SHAPE(__VA_ARGS__))

int aclnnMlaPrologGetWorkspaceSize(CANN_PROLOG_PARAMETERS, CANN_PLAN) {
    ENTER();
    REQUIRE(!x_scale && !w_dq_scale && !w_uq_qr_scale && !w_dkv_kr_scale && !latent_scale && !rope_scale);
    REQUIRE(!smooth_scales && x && w_uk && latent_cache && cache_mode && strcmp(cache_mode, "PA_BSND") == 0);
    const int64_t tokens = x->view.shape[0], hidden = x->view.shape[1], heads = w_uk->view.shape[0];
    const int64_t blocks = latent_cache->view.shape[0], block_size = latent_cache->view.shape[1];
    REQUIRE(tokens <= 1048576 && mla_takes_hidden(hidden) && mla_takes_heads(heads));
    REQUIRE(block_size == 16 || block_size == 128);
    REQUIRE(IS_BF16(x, tokens, hidden) && IS_BF16(w_uk, heads, MLA_PLAIN, MLA_LATENT));
    REQUIRE(is_tiled(w_dq, hidden, MLA_QUERY_RANK) && is_tiled(w_dkv_kr, hidden, KV_SIZE));
    REQUIRE(is_tiled(w_uq_qr, MLA_QUERY_RANK, heads * HEAD_SIZE));
    REQUIRE(IS_BF16(q_norm, MLA_QUERY_RANK) && IS_BF16(kv_norm, MLA_LATENT));
    REQUIRE(IS_BF16(sin, tokens, MLA_ROTARY) && IS_LIKE(cos, sin) && is_exactly(slots, IOP_I64, ACC_SHAPE(tokens)));
    REQUIRE(IS_BF16(latent_cache, blocks, block_size, 1, MLA_LATENT));
    REQUIRE(IS_BF16(rope_cache, blocks, block_size, 1, MLA_ROTARY));
    REQUIRE(IS_BF16(q_latent, tokens, heads, MLA_LATENT) && IS_BF16(q_rope, tokens, heads, MLA_ROTARY));
    return PLAN(prolog, SCALARS(.floats = {q_eps, kv_eps}), x->view, w_dq->view, w_uq_qr->view, w_uk->view,
                w_dkv_kr->view, q_norm->view, kv_norm->view, sin->view, cos->view, slots->view, latent_cache->view,
                rope_cache->view, q_latent->view, q_rope->view);
}
