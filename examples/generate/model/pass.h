/* One step as the blocks of a layer see it. Each block reads `normed` and writes `delta`. */
#ifndef GENERATE_PASS_H
#define GENERATE_PASS_H

#include "clock.h"
#include "model.h"

/* The step's index tensors, cut to the rows that the layers run on. What a step does without is absent. */
typedef struct pass_inputs {
    iop_tensor positions, slots[CACHE_KINDS], token_mask;
    iop_tensor q_starts, kv_lens, block_table[CACHE_KINDS], host_q_starts, host_kv_lens;
    iop_tensor last_visible, draft_mask, draft_lens;
} pass_inputs;

typedef struct pass {
    model *m;
    step_shape shape;
    int64_t tokens; /* all of the step's at first, and later only the wanted ones */
    pass_inputs in;
    iop_tensor residual, delta, normed, per_layer; /* cut to those rows */
} pass;

/* Calls iop_OP with the given fields or, while the workspace is being sized, its query. */
#define RUN(m, op, ...)                                                                                                \
    do {                                                                                                               \
        const iop_##op##_args args = {.struct_size = sizeof args, __VA_ARGS__};                                        \
        iop_op_info info = {.struct_size = sizeof info};                                                               \
        iop_context *ctx = (m)->memory->ctx;                                                                           \
        if (failed((m)->memory->why)) break;                                                                           \
        const double called = clock_seconds();                                                                         \
        succeeded((m)->memory->why,                                                                                    \
                  (m)->sizing ? iop_##op##_query(ctx, &args, NULL, &info) : iop_##op(ctx, &args, &(m)->exec));         \
        (m)->operator_seconds += clock_seconds() - called;                                                             \
        if (info.workspace_size > (m)->exec.workspace_size) (m)->exec.workspace_size = info.workspace_size;            \
    } while (0)

static inline iop_tensor first_rows(iop_tensor tensor, int64_t count) {
    return iop_tensor_slice(tensor, 0, 0, count);
}

/* This step's rows of a buffer of `activations`, `width` wide. */
static inline iop_tensor cut(const pass *p, iop_tensor buffer, int64_t width) {
    return iop_tensor_slice(first_rows(buffer, p->tokens), 1, 0, width);
}

/* tensor[index], without its first axis. */
static inline iop_tensor entry(iop_tensor tensor, int64_t index) {
    return iop_tensor_select(tensor, 0, index);
}

static inline mirror mirror_entry(mirror of, int64_t index) {
    return (mirror){entry(of.host, index), entry(of.device, index)};
}

/* Queues a copy of a dense tensor with an iop_copy_kind, unless it is in its place already. */
void queue_copy(const model *m, void *destination, iop_tensor source, int32_t kind);

/* Waits for all that is queued. Returns whether all is well. */
bool finish(model *m);

void project(const pass *p, iop_tensor x, const projection *by, iop_tensor out);
void normalize(const pass *p, iop_tensor x, iop_tensor weight, iop_tensor out);

/* out = factor * (a + b), where b may be absent. */
void scale_sum(const pass *p, double factor, iop_tensor a, iop_tensor b, iop_tensor out);

/* Queues every call of a step, from its token ids to its logits. */
void run_step(model *m, const step_shape *shape);

/* Fills `residual` and `per_layer`. */
void embed(const pass *p);

/* Adds to `residual` what the media have for the result of this layer. */
void add_deepstack(const pass *p, int64_t layer);

/* Latent attention, up to the output projection. `out` is dense. */
void attend_latent(const pass *p, int64_t layer, iop_tensor out);

/* Unless the model has output_norms, `delta` is left as this rank's part of a sum. */
void feed_forward(const pass *p, int64_t layer);

#endif
