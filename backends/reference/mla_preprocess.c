#include "operators.h"

typedef struct sizes {
    int64_t q_rank; /* Q */
    int64_t latent; /* C */
    int64_t rotary; /* R */
    int64_t plain;  /* N */
} sizes;

/* One of the two projections, with what quant_mode needs. */
typedef struct projection {
    const iop_weight *weight;
    const iop_tensor *bias;
    const iop_tensor *input_scale;
    const iop_tensor *input_offset;
} projection;

/* Each array has room for any of the token's rows. */
typedef struct scratch {
    double *x;
    double *down;
    double *up;
    double *codes;
    double *row;
} scratch;

enum { SCRATCH_ARRAYS = 5 };

static int64_t array_length(const iop_mla_preprocess_args *a) {
    return iop_max(a->x.shape[1], iop_max(iop_weight_of(&a->w_down)->rows, iop_weight_of(&a->w_up)->rows));
}

static sizes sizes_of(const iop_mla_preprocess_args *a) {
    sizes n = {.q_rank = iop_present(&a->q_norm) ? a->q_norm.shape[0] : 0, .latent = a->kv_norm.shape[0]};
    n.rotary = iop_weight_of(&a->w_down)->rows - n.q_rank - n.latent;
    n.plain = iop_weight_of(&a->w_up)->rows / a->q_heads - n.rotary;
    return n;
}

static double saturate(double value) {
    return nearbyint(ref_clamp(value, -128, 127));
}

static void project(int32_t quant_mode, const projection *p, const double *input, double *out, const scratch *s) {
    const int64_t columns = p->weight->columns;
    if (quant_mode == IOP_QUANT_NONE) {
        iop_ref_multiply(p->weight, 0, input, out, s->row);
        return;
    }
    const bool per_token = quant_mode == IOP_QUANT_PER_TOKEN;
    const double step = per_token ? ref_largest_magnitude(input, columns) / 127 : iop_float_at(p->input_scale, 0);
    for (int64_t k = 0; k < columns; k++) /* a zero row has no step, and is its own code */
        s->codes[k] = step == 0 ? input[k] : saturate(input[k] / step + ref_value_or(p->input_offset, 0, 0));
    for (int64_t row = 0; row < p->weight->rows; row++) {
        const double bias = iop_present(p->bias) ? (double)iop_index_at(p->bias, row) : 0;
        iop_ref_weight_codes(p->weight, 0, row, s->row);
        out[row] = (ref_dot(s->codes, s->row, columns) + bias) * iop_ref_weight_scale(p->weight, 0, row, 0) *
                   (per_token ? step : 1);
    }
}

static void rotate(const iop_mla_preprocess_args *a, int64_t token, int64_t rotary, double *values) {
    if (iop_present(&a->cos)) {
        for (int64_t pair = 0; pair < rotary / 2; pair++)
            iop_ref_rotate_pair(values, rotary / 2, a->style, pair,
                                iop_float_at(&a->cos, ref_offset(&a->cos, token, pair)),
                                iop_float_at(&a->sin, ref_offset(&a->sin, token, pair)));
        return;
    }
    const iop_rope_args rope = {.positions = a->positions, .cos_sin_table = a->cos_sin_table, .style = a->style};
    iop_ref_rotate(&rope, token, values);
}

static void absorb(const iop_mla_preprocess_args *a, int64_t token, int64_t head, const double *plain, double *row) {
    const sizes n = sizes_of(a);
    for (int64_t c = 0; c < n.latent; c++) {
        const int64_t at = ref_offset(&a->q_latent, token, head) + c;
        if (iop_present(&a->w_uk_t)) iop_ref_weight_codes(iop_weight_of(&a->w_uk_t), head, c, row);
        for (int64_t i = 0; iop_present(&a->w_uk) && i < n.plain; i++)
            row[i] = iop_float_at(&a->w_uk, ref_offset(&a->w_uk, head, i) + c);
        const double sum = ref_dot(plain, row, n.plain);
        if (iop_present(&a->q_latent_scale)) {
            const double code = saturate(sum * iop_float_at(&a->q_latent_scale, head));
            *(int8_t *)iop_at(&a->q_latent, at) = (int8_t)(isnan(code) ? 0 : code);
        } else {
            iop_set_float(&a->q_latent, at, (float)sum);
        }
    }
}

static void make_query(const iop_mla_preprocess_args *a, int64_t token, double *compressed, const scratch *s) {
    const sizes n = sizes_of(a);
    const projection up = {iop_weight_of(&a->w_up), &a->w_up_bias, &a->q_scale, &a->q_offset};
    if (n.q_rank) {
        iop_ref_normalize(compressed, n.q_rank, a->eps, &a->q_norm, 0);
        ref_add(&a->q_norm_bias, 0, n.q_rank, compressed);
        ref_store(&a->q_compressed, ref_offset(&a->q_compressed, token, 0), n.q_rank, compressed);
    }
    project(a->quant_mode, &up, n.q_rank ? compressed : s->x, s->up, s);
    for (int64_t h = 0; h < a->q_heads; h++) {
        double *head = s->up + h * (n.plain + n.rotary);
        rotate(a, token, n.rotary, head + n.plain);
        ref_store(&a->q, ref_offset(&a->q, token, h), n.plain + n.rotary, head);
        ref_store(&a->q_rope, ref_offset(&a->q_rope, token, h), n.rotary, head + n.plain);
        if (iop_present(&a->q_latent)) absorb(a, token, h, head, s->row);
    }
}

static void make_key(const iop_mla_preprocess_args *a, int64_t token, double *latent) {
    const sizes n = sizes_of(a);
    const iop_tensor no_scale = {0};
    double *k_rope = latent + n.latent;
    iop_ref_normalize(latent, n.latent, a->eps, &a->kv_norm, 0);
    rotate(a, token, n.rotary, k_rope);
    ref_store(&a->latent, ref_offset(&a->latent, token, 0), n.latent, latent);
    ref_store(&a->k_rope, ref_offset(&a->k_rope, token, 0), n.rotary, k_rope);

    const int64_t slot = iop_index_at(&a->slots, token);
    if (slot < 0) return;
    iop_ref_write_slot(&a->latent_cache, &a->latent_scale, slot, latent);
    iop_ref_write_slot(&a->rope_cache, &no_scale, slot, k_rope);
}

iop_status iop_ref_mla_preprocess_query(const iop_call *call, iop_op_info *info) {
    const iop_mla_preprocess_args *a = call->args;
    return iop_ref_describe(info, "mla_preprocess", SCRATCH_ARRAYS * array_length(a));
}

iop_status iop_ref_mla_preprocess(const iop_call *call, iop_op_info *info) {
    const iop_mla_preprocess_args *a = call->args;
    const sizes n = sizes_of(a);
    const int64_t length = array_length(a);
    const projection down = {iop_weight_of(&a->w_down), &a->w_down_bias, &a->x_scale, &a->x_offset};
    double *first = call->workspace;
    const scratch s = {first, first + length, first + 2 * length, first + 3 * length, first + 4 * length};
    (void)info;
    for (int64_t t = 0; t < a->x.shape[0]; t++) {
        ref_load(&a->x, ref_offset(&a->x, t, 0), a->x.shape[1], s.x);
        project(a->quant_mode, &down, s.x, s.down, &s);
        make_query(a, t, s.down + (a->kv_first ? n.latent + n.rotary : 0), &s);
        make_key(a, t, s.down + (a->kv_first ? 0 : n.q_rank));
    }
    return IOP_OK;
}
