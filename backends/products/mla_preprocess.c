/* The three products go to the library, and the norms and rope between them to cpu, all in f32. */
#include "products/product.h"

typedef struct preprocessing {
    const iop_mla_preprocess_args *a;
    iop_tensor latent; /* [T, 1, C] */
    iop_tensor k_rope; /* [T, 1, R] */
} preprocessing;

static void normalize(iop_job *job, iop_tensor rows, iop_tensor weight, iop_tensor bias) {
    const iop_mla_preprocess_args *a = job->call->args;
    const iop_rms_norm_args norm = {
        .struct_size = sizeof norm, .x = rows, .weight = weight, .bias = bias, .out = rows, .eps = a->eps};
    iop_job_on_cpu(job, "rms_norm", &norm);
}

static void store_if_wanted(iop_job *job, iop_tensor values, iop_tensor out) {
    if (!iop_present(&out)) return;
    const iop_scale_add_args copy = {.struct_size = sizeof copy,
                                     .a = values,
                                     .out = out.rank == 2 ? iop_as_one_head(out) : out,
                                     .out_dtype = out.dtype};
    iop_job_on_cpu(job, "scale_add", &copy);
}

static void store_in_cache(const iop_tensor *cache, float scale, int64_t slot, const float *values) {
    for (int64_t piece = 0; piece < cache->shape[2]; piece++) {
        const int64_t start = iop_slot_offset(cache, slot) + piece * cache->strides[2];
        for (int64_t i = 0; i < cache->shape[3]; i++)
            iop_set_float(cache, start + i, *values++ / scale);
    }
}

static void cache_token(void *shared, int64_t token, int32_t worker) {
    (void)worker;
    const preprocessing *p = shared;
    const iop_mla_preprocess_args *a = p->a;
    const int64_t slot = iop_index_at(&a->slots, token);
    if (slot < 0) return;
    store_in_cache(&a->latent_cache, iop_present(&a->latent_scale) ? iop_float_at(&a->latent_scale, 0) : 1, slot,
                   iop_at(&p->latent, token * p->latent.strides[0]));
    store_in_cache(&a->rope_cache, 1, slot, iop_at(&p->k_rope, token * p->k_rope.strides[0]));
}

/* w_uk [H, N, C] as a weight [H, C, N], whose rows are not contiguous. */
static iop_weight transposed(const iop_tensor *w_uk, iop_weight_piece *piece) {
    const int64_t heads = w_uk->shape[0], plain = w_uk->shape[1], latent = w_uk->shape[2];
    *piece = (iop_weight_piece){.weight = {.data = w_uk->data,
                                           .shape = {heads, latent, plain},
                                           .strides = {w_uk->strides[0], 1, plain > 1 ? w_uk->strides[1] : 1},
                                           .dtype = w_uk->dtype,
                                           .rank = 3}};
    return (iop_weight){.struct_size = sizeof(iop_weight),
                        .matrices = heads,
                        .rows = latent,
                        .columns = plain,
                        .pieces = piece,
                        .pieces_per_matrix = 1,
                        .dtype = w_uk->dtype};
}

static void preprocess(iop_job *job, const iop_weight *absorbed) {
    const iop_mla_preprocess_args *a = job->call->args;
    const iop_weight *w_down = iop_weight_of(&a->w_down), *w_up = iop_weight_of(&a->w_up);
    const int64_t tokens = a->x.shape[0], latent = a->kv_norm.shape[0], rotary = a->cos_sin_table.shape[1];
    const int64_t rank = w_down->rows - latent - rotary, plain = w_up->rows / a->q_heads - rotary;
    const iop_tensor down = iop_job_floats(job, tokens, 1, w_down->rows);
    const iop_tensor q = iop_job_floats(job, tokens, a->q_heads, plain + rotary);
    iop_tensor q_rows = q, q_input = iop_as_one_head(a->x);
    q_rows.shape[1] = 1;
    q_rows.shape[2] = w_up->rows;
    preprocessing p = {a, iop_columns_of(down, a->kv_first ? 0 : rank, latent),
                       iop_columns_of(down, (a->kv_first ? 0 : rank) + latent, rotary)};

    iop_multiply(job, &(iop_product){.weight = w_down, .x = q_input, .out = down});
    normalize(job, p.latent, a->kv_norm, (iop_tensor){0});
    if (rank) {
        q_input = iop_columns_of(down, a->kv_first ? latent + rotary : 0, rank);
        normalize(job, q_input, a->q_norm, a->q_norm_bias);
        store_if_wanted(job, q_input, a->q_compressed);
    }
    iop_multiply(job, &(iop_product){.weight = w_up, .x = q_input, .out = q_rows});
    const iop_rope_args rope = {.struct_size = sizeof rope,
                                .q = iop_columns_of(q, plain, rotary),
                                .k = p.k_rope,
                                .positions = a->positions,
                                .cos_sin_table = a->cos_sin_table,
                                .style = a->style};
    iop_job_on_cpu(job, "rope", &rope);
    iop_job_parallel_for(job, tokens, cache_token, &p);
    store_if_wanted(job, p.latent, a->latent);
    store_if_wanted(job, p.k_rope, a->k_rope);
    store_if_wanted(job, q, a->q);
    store_if_wanted(job, rope.q, a->q_rope);
    if (absorbed)
        iop_multiply(job, &(iop_product){.weight = absorbed, .x = iop_columns_of(q, 0, plain), .out = a->q_latent});
}

bool iop_products_mla_preprocess(iop_job *job) {
    const iop_mla_preprocess_args *a = job->call->args;
    iop_weight_piece piece;
    const iop_weight w_uk = transposed(&a->w_uk, &piece);
    const iop_weight *absorbed = iop_present(&a->w_uk) ? &w_uk : iop_weight_of(&a->w_uk_t);
    if (a->quant_mode != IOP_QUANT_NONE || iop_present(&a->q_latent_scale) || iop_present(&a->cos) ||
        !iop_can_multiply(job, iop_weight_of(&a->w_down), a->x.dtype, a->activations) ||
        !iop_can_multiply(job, iop_weight_of(&a->w_up), a->x.dtype, a->activations) ||
        (absorbed && !iop_can_multiply(job, absorbed, a->x.dtype, IOP_ACTIVATIONS_FLOAT)))
        return false;
    preprocess(job, absorbed);
    return true;
}
