/* rms_norm, gated_activation and scale_add. */
#include "operators.h"

void iop_ref_normalize(double *row, int64_t length, double eps, const iop_tensor *weight, double weight_offset) {
    const double rms = sqrt(ref_dot(row, row, length) / (double)length + eps);
    for (int64_t i = 0; i < length; i++)
        row[i] = row[i] / rms * (iop_present(weight) ? iop_float_at(weight, i) + weight_offset : 1);
}

iop_status iop_ref_rms_norm_query(const iop_call *call, iop_op_info *info) {
    const iop_rms_norm_args *a = call->args;
    return iop_ref_describe(info, "rms_norm", iop_row_length(&a->x));
}

iop_status iop_ref_rms_norm(const iop_call *call, iop_op_info *info) {
    const iop_rms_norm_args *a = call->args;
    const int64_t length = iop_row_length(&a->x);
    double *y = call->workspace;
    (void)info;
    for (int64_t row = 0; row < iop_row_count(&a->x); row++) {
        ref_load(&a->x, iop_row_offset(&a->x, row), length, y);
        if (iop_present(&a->residual)) {
            ref_add(&a->residual, iop_row_offset(&a->residual, row), length, y);
            ref_store(&a->residual, iop_row_offset(&a->residual, row), length, y);
        }
        iop_ref_normalize(y, length, a->eps, &a->weight, a->weight_offset);
        ref_add(&a->bias, 0, length, y);
        ref_store(&a->out, iop_row_offset(&a->out, row), length, y);
    }
    return IOP_OK;
}

double iop_ref_activate(int32_t activation, double gate, double up, double alpha, double limit) {
    switch (activation) {
    case IOP_ACTIVATION_SILU: return gate * ref_sigmoid(gate) * up;
    /* The next two are the usual formulas, in forms that do not cancel for a negative gate. */
    case IOP_ACTIVATION_GELU: return gate / 2 * erfc(-gate / M_SQRT2) * up;
    case IOP_ACTIVATION_GELU_TANH:
        return gate * ref_sigmoid(2 * sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3))) * up;
    default:
        gate = ref_clamp(gate, -INFINITY, limit);
        return gate * ref_sigmoid(alpha * gate) * (ref_clamp(up, -limit, limit) + 1);
    }
}

iop_status iop_ref_gated_activation_query(const iop_call *call, iop_op_info *info) {
    (void)call;
    return iop_ref_describe(info, "gated_activation", 0);
}

iop_status iop_ref_gated_activation(const iop_call *call, iop_op_info *info) {
    const iop_gated_activation_args *a = call->args;
    (void)info;
    for (int64_t row = 0; row < iop_row_count(&a->out); row++) {
        for (int64_t i = 0; i < iop_row_length(&a->out); i++) {
            const double gate = iop_float_at(&a->gate, iop_row_offset(&a->gate, row) + i);
            const double up = iop_float_at(&a->up, iop_row_offset(&a->up, row) + i);
            const double out = iop_ref_activate(a->activation, gate, up, a->alpha, a->limit);
            iop_set_float(&a->out, iop_row_offset(&a->out, row) + i, (float)out);
        }
    }
    return IOP_OK;
}

iop_status iop_ref_scale_add_query(const iop_call *call, iop_op_info *info) {
    (void)call;
    return iop_ref_describe(info, "scale_add", 0);
}

iop_status iop_ref_scale_add(const iop_call *call, iop_op_info *info) {
    const iop_scale_add_args *a = call->args;
    (void)info;
    for (int64_t row = 0; row < iop_row_count(&a->out); row++) {
        for (int64_t i = 0; i < iop_row_length(&a->out); i++) {
            double sum = a->alpha.value * iop_float_at(&a->a, iop_row_offset(&a->a, row) + i);
            if (iop_present(&a->b)) sum += a->beta.value * iop_float_at(&a->b, iop_row_offset(&a->b, row) + i);
            iop_set_float(&a->out, iop_row_offset(&a->out, row) + i, (float)ref_softcap(sum, a->softcap));
        }
    }
    return IOP_OK;
}
