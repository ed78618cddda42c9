/* linear and gather_rows. x is used as given even where 8-bit activations are allowed. */
#include "operators.h"

iop_status iop_ref_linear_query(const iop_call *call, iop_op_info *info) {
    const iop_linear_args *a = call->args;
    return iop_ref_describe(info, "linear", (a->x.shape[0] + 1) * a->x.shape[2]);
}

iop_status iop_ref_linear(const iop_call *call, iop_op_info *info) {
    const iop_linear_args *a = call->args;
    const int64_t rows = a->x.shape[0], depth = a->x.shape[2];
    double *weight_row = call->workspace, *x = weight_row + depth;
    (void)info;
    for (int64_t h = 0; h < a->x.shape[1]; h++) {
        for (int64_t m = 0; m < rows; m++)
            ref_load(&a->x, ref_offset(&a->x, m, h), depth, x + m * depth);
        for (int64_t n = 0; n < a->out.shape[2]; n++) {
            const double bias = ref_value_or(&a->bias, ref_offset(&a->bias, h, n), 0);
            iop_ref_weight_row(iop_weight_of(&a->weight), h, n, weight_row);
            for (int64_t m = 0; m < rows; m++) {
                const double sum = ref_dot(x + m * depth, weight_row, depth) + bias;
                iop_set_float(&a->out, ref_offset(&a->out, m, h) + n, (float)sum);
            }
        }
    }
    return IOP_OK;
}

iop_status iop_ref_gather_rows_query(const iop_call *call, iop_op_info *info) {
    const iop_gather_rows_args *a = call->args;
    return iop_ref_describe(info, "gather_rows", a->out.shape[1]);
}

iop_status iop_ref_gather_rows(const iop_call *call, iop_op_info *info) {
    const iop_gather_rows_args *a = call->args;
    const int64_t length = a->out.shape[1];
    double *row = call->workspace;
    (void)info;
    for (int64_t t = 0; t < a->out.shape[0]; t++) {
        const int64_t id = iop_index_at(&a->ids, t);
        if (id >= 0) iop_ref_weight_row(iop_weight_of(&a->table), 0, id, row);
        for (int64_t k = 0; k < length; k++)
            row[k] = id >= 0 ? a->scale.value * row[k] : 0;
        ref_store(&a->out, ref_offset(&a->out, t, 0), length, row);
    }
    return IOP_OK;
}
