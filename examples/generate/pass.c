#include "pass.h"

iop_tensor send_rows(const model *m, iop_tensor room, iop_tensor host) {
    const iop_tensor sent = first_rows(room, host.shape[0]);
    const size_t bytes = tensor_bytes(&host);
    if (sent.rank != host.rank || tensor_bytes(&sent) != bytes) {
        problem_record(m->memory->why, IOP_ERR_INVALID,
                       "a step's input has the shape %s, but the model has room for %s", describe_shape(&host).text,
                       describe_shape(&room).text);
    } else if (bytes > 0) {
        succeeded(m->memory->why,
                  iop_device_copy(m->memory->ctx, sent.data, host.data, bytes, IOP_COPY_TO_DEVICE, NULL));
    }
    return sent;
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
