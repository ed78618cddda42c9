/* What the ranks tell each other during a step. With one rank, nothing here communicates. */
#ifndef GENERATE_EXCHANGE_H
#define GENERATE_EXCHANGE_H

#include "model/pass.h"

void allocate_exchange_buffers(model *m);

/* Adds up the ranks' parts of a block's result, in place. */
void sum_parts(const pass *p, iop_tensor x);

/* Adds a block's result to the residual stream and normalises that. `delta` may still be this rank's `part` of it. */
void add_and_normalize(const pass *p, bool part, iop_tensor weight);

/* [T, heads, width] each. Only latent attention has the second. */
typedef struct queries {
    iop_tensor main, rotary;
} queries;

/* Attention over a sharded cache runs every head on every rank. Each writes its own heads' queries into `own`, gathers
 * `all`, attends into `out` and `lse`, and has its own heads' results merged. Without shards `all` is `own`, `out` is
 * the result itself, and `lse` is absent. */
typedef struct attention_views {
    queries own, all;
    iop_tensor out, lse;
    iop_tensor by_head, result; /* the memory of `all`, and where the merge goes */
} attention_views;

/* `unsharded` is where the queries go without shards. `result` is dense. */
attention_views view_attention(const pass *p, queries unsharded, iop_tensor result);
void gather_queries(const pass *p, const attention_views *views);
void merge_shards(const pass *p, const attention_views *views);

/* Pass the residual stream along a pipeline. */
void receive_from_earlier_stage(const pass *p);
void send_to_later_stage(const pass *p);

/* Projects `normed` to the logits of the whole vocabulary. */
void project_to_vocabulary(const pass *p, iop_tensor logits);

/* Gives all stages of a pipeline the step's logits and hidden states. */
void share_results(model *m, const step_shape *shape);

#endif
