/* A pair is a token and one of its experts. A batch's pairs are sorted by expert, and pass through two products. */
#include "products/product.h"

#define BATCH_PAIRS 8192

typedef struct mixture {
    const iop_moe_experts_args *a;
    int64_t first_token;
    int64_t *expert_ends;   /* in the sorted pairs */
    int64_t *sorted_tokens; /* for each sorted pair */
    int64_t *places;        /* for each pair as given, its place among the sorted, or -1 */
    iop_tensor projected;   /* [pairs, 1, 2 I] */
    iop_tensor halves;      /* the same with the gate first, if the weight interleaves it */
    iop_tensor results;     /* [pairs, 1, hidden] */
} mixture;

/* Returns how many pairs have an expert here. */
static int64_t sort_pairs(const mixture *m, int64_t tokens) {
    const iop_moe_experts_args *a = m->a;
    const int64_t top_k = a->expert_ids.shape[1], experts = a->down.shape[0];
    int64_t *next = memset(m->expert_ends, 0, (size_t)experts * sizeof *next), sorted = 0;
    for (int64_t pair = 0; pair < tokens * top_k; pair++) {
        int64_t id =
            iop_index_at(&a->expert_ids, (m->first_token + pair / top_k) * a->expert_ids.strides[0] + pair % top_k);
        if (id >= 0 && iop_present(&a->expert_map)) id = iop_index_at(&a->expert_map, id);
        if (id >= 0) next[id]++;
        m->places[pair] = id;
    }
    for (int64_t expert = 0; expert < experts; expert++) {
        sorted += next[expert];
        next[expert] = sorted - next[expert];
    }
    for (int64_t *place = m->places; place < m->places + tokens * top_k; place++) {
        if (*place < 0) continue;
        *place = next[*place]++;
        m->sorted_tokens[*place] = m->first_token + (place - m->places) / top_k;
    }
    return sorted;
}

static void separate_halves(void *shared, int64_t pair, int32_t worker) {
    (void)worker;
    const mixture *m = shared;
    const int64_t inner = m->a->down.shape[2];
    const float *from = iop_at(&m->projected, pair * 2 * inner);
    float *to = iop_at(&m->halves, pair * 2 * inner);
    for (int64_t i = 0; i < 2 * inner; i++)
        to[i % 2 * inner + i / 2] = from[i];
}

static void run_experts(iop_job *job, mixture *m, int64_t pairs) {
    const iop_moe_experts_args *a = m->a;
    m->projected.shape[0] = m->halves.shape[0] = m->results.shape[0] = pairs;
    iop_multiply(job, &(iop_product){iop_weight_of(&a->gate_up), iop_as_one_head(a->x), m->projected, a->gate_up_bias,
                                     m->sorted_tokens, m->expert_ends});
    if (a->interleaved) iop_job_parallel_for(job, pairs, separate_halves, m);
    const int64_t inner = a->down.shape[2];
    const iop_tensor gate = iop_columns_of(m->halves, 0, inner);
    iop_job_on_cpu(job, "gated_activation",
                   &(iop_gated_activation_args){.struct_size = sizeof(iop_gated_activation_args),
                                                .gate = gate,
                                                .up = iop_columns_of(m->halves, inner, inner),
                                                .out = gate,
                                                .alpha = a->alpha,
                                                .limit = a->limit,
                                                .activation = a->activation});
    iop_multiply(job, &(iop_product){iop_weight_of(&a->down), gate, m->results, a->down_bias, NULL, m->expert_ends});
}

static void combine(void *shared, int64_t index, int32_t worker) {
    (void)worker;
    enum { PIECE = 256 };
    const mixture *m = shared;
    const iop_moe_experts_args *a = m->a;
    const int64_t token = m->first_token + index, top_k = a->expert_ids.shape[1], hidden = a->x.shape[1];
    for (int64_t first = 0; first < hidden; first += PIECE) {
        const int64_t n = iop_min(PIECE, hidden - first);
        float sum[PIECE] = {0};
        for (int64_t i = 0; iop_present(&a->add) && i < n; i++)
            sum[i] = iop_float_at(&a->add, token * a->add.strides[0] + first + i);
        for (int64_t k = 0; k < top_k; k++) {
            const int64_t place = m->places[index * top_k + k];
            if (place < 0) continue;
            const float weight = iop_float_at(&a->expert_weights, token * a->expert_weights.strides[0] + k);
            const float *result = iop_at(&m->results, place * hidden + first);
            for (int64_t i = 0; i < n; i++)
                sum[i] += weight * result[i];
        }
        for (int64_t i = 0; i < n; i++)
            iop_set_float(&a->out, token * a->out.strides[0] + first + i, sum[i]);
    }
}

bool iop_products_moe_experts(iop_job *job) {
    const iop_moe_experts_args *a = job->call->args;
    if (!iop_can_multiply(job, iop_weight_of(&a->gate_up), a->x.dtype, a->activations) ||
        !iop_can_multiply(job, iop_weight_of(&a->down), a->x.dtype, a->activations))
        return false;
    const int64_t top_k = a->expert_ids.shape[1], tokens = a->x.shape[0];
    const int64_t pairs = iop_min(tokens * top_k, iop_max(BATCH_PAIRS, top_k)), batch = pairs / top_k;
    mixture m = {.a = a};
    m.expert_ends = iop_job_take(job, a->down.shape[0], sizeof(int64_t));
    m.sorted_tokens = iop_job_take(job, pairs, sizeof(int64_t));
    m.places = iop_job_take(job, pairs, sizeof(int64_t));
    m.projected = iop_job_floats(job, pairs, 1, a->gate_up.shape[1]);
    m.halves = a->interleaved ? iop_job_floats(job, pairs, 1, a->gate_up.shape[1]) : m.projected;
    m.results = iop_job_floats(job, pairs, 1, a->x.shape[1]);
    if (!job->running) run_experts(job, &m, pairs);
    for (; job->running && m.first_token < tokens; m.first_token += batch) {
        const int64_t count = iop_min(batch, tokens - m.first_token);
        run_experts(job, &m, sort_pairs(&m, count));
        iop_job_parallel_for(job, count, combine, &m);
    }
    return true;
}
