#include "pass.h"

void queue_copy(const model *m, void *destination, iop_tensor source, int32_t kind) {
    const size_t bytes = tensor_bytes(&source);
    if (bytes == 0 || destination == source.data || m->sizing || failed(m->memory->why)) return;
    succeeded(m->memory->why, iop_device_copy(m->memory->ctx, destination, source.data, bytes, kind, NULL));
}

bool finish(model *m) {
    const double start = clock_seconds();
    succeeded(m->memory->why, iop_stream_synchronize(m->memory->ctx, NULL));
    m->operator_seconds += clock_seconds() - start;
    return !failed(m->memory->why);
}

void project(const pass *p, iop_tensor x, const projection *by, iop_tensor out) {
    RUN(p->m, linear, .x = x, .weight = by->weight, .bias = by->bias, .out = out, .activations = by->activations,
        .out_dtype = out.dtype);
}

void normalize(const pass *p, iop_tensor x, iop_tensor weight, iop_tensor out) {
    RUN(p->m, rms_norm, .x = x, .weight = weight, .out = out, .eps = p->m->config->norm_eps);
}

void scale_sum(const pass *p, double factor, iop_tensor a, iop_tensor b, iop_tensor out) {
    const iop_optional_float given = iop_given_float(factor), absent = {0};
    RUN(p->m, scale_add, .a = a, .b = b, .out = out, .alpha = given, .beta = b.dtype ? given : absent);
}
