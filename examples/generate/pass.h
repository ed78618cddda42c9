/* One step as the blocks of a layer see it. Each block reads `normed` and writes `delta`. */
#ifndef GENERATE_PASS_H
#define GENERATE_PASS_H

#include "model.h"

typedef struct pass {
    model *m;
    const step *host;
    step in; /* on the device */
    int64_t tokens;
    iop_tensor residual, delta, normed; /* cut to this step's rows */
    bool expands;                       /* latent attention takes its expanded path... */
    int64_t prefix;                     /* ...over this many cached positions */
} pass;

/* Calls iop_OP with the given fields or, while the workspace is being sized, its query. */
#define RUN(m, op, ...)                                                                                                \
    do {                                                                                                               \
        const iop_##op##_args args = {.struct_size = sizeof args, __VA_ARGS__};                                        \
        iop_op_info info = {.struct_size = sizeof info};                                                               \
        iop_context *ctx = (m)->memory->ctx;                                                                           \
        if (failed((m)->memory->why)) break;                                                                           \
        succeeded((m)->memory->why,                                                                                    \
                  (m)->sizing ? iop_##op##_query(ctx, &args, NULL, &info) : iop_##op(ctx, &args, &(m)->exec));         \
        if (info.workspace_size > (m)->exec.workspace_size) (m)->exec.workspace_size = info.workspace_size;            \
    } while (0)

static inline iop_tensor first_rows(iop_tensor tensor, int64_t count) {
    return iop_tensor_slice(tensor, 0, 0, count);
}

/* This step's rows of a buffer of `activations`, `width` wide. */
static inline iop_tensor cut(const pass *p, iop_tensor buffer, int64_t width) {
    return iop_tensor_slice(first_rows(buffer, p->tokens), 1, 0, width);
}

/* Queues a copy of `host` into the first rows of `room`. */
iop_tensor send_rows(const model *m, iop_tensor room, iop_tensor host);

void project(const pass *p, iop_tensor x, const projection *by, iop_tensor out);
void normalize(const pass *p, iop_tensor x, iop_tensor weight, iop_tensor out);

/* out = factor * (a + b), where b may be absent. */
void scale_sum(const pass *p, double factor, iop_tensor a, iop_tensor b, iop_tensor out);

/* Latent attention, up to the output projection. The expanded path needs send_prefix once a step. */
void attend_latent(const pass *p, int64_t layer, iop_tensor out);
void send_prefix(const pass *p);

void feed_forward(const pass *p, int64_t layer);

#endif
