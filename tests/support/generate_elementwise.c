#include "generators.h"

static shape random_rows(rng *r, unsigned traits) {
    const int64_t length = random_size(r, one_in(r, 4) ? 9000 : 300), rows = random_row_count(r, traits, length);
    const int64_t inner = random_int(r, 1, 3);
    switch (random_int(r, traits & CALL_LARGE ? 1 : 0, 5)) {
    case 0: return SHAPE(length);
    case 1: return SHAPE(iop_ceil_div(rows, inner), inner, length);
    case 2: return SHAPE(iop_ceil_div(rows, 4 * inner), 2, 1, inner, 2, length);
    default: return SHAPE(rows, length);
    }
}

/* In place for one call in four, where the types allow. */
static iop_tensor output_for(test_call *call, iop_tensor input, int32_t dtype) {
    return one_in(&call->rng, 4) && input.dtype == dtype ? input : blank_tensor(call, dtype, shape_of(&input));
}

void generate_rms_norm(test_call *call, unsigned traits) {
    iop_rms_norm_args *a = &call->args.rms_norm;
    rng *r = &call->rng;
    const shape s = random_rows(r, traits), channels = SHAPE(s.sizes[s.rank - 1]);
    /* From rows that eps dominates to ones whose squares overflow f16. */
    const double deviation = (double)RANDOM_CHOICE(r, 1, 1000, 1000, 3000000) / 1000;
    a->x = bell_tensor(call, call->dtype, s, deviation);
    if (one_in(r, 2)) a->residual = bell_tensor(call, call->dtype, s, deviation);
    if (!one_in(r, 4)) a->weight = uniform_tensor(call, random_float_type(r), channels, -2, 2);
    if (iop_present(&a->weight) && one_in(r, 3)) a->weight_offset = 1;
    if (one_in(r, 3)) a->bias = bell_tensor(call, random_float_type(r), channels, 1);
    a->out = output_for(call, a->x, call->dtype);
    a->eps = one_in(r, 2) ? 1e-6 : 1e-5;
}

void generate_gated_activation(test_call *call, unsigned traits) {
    iop_gated_activation_args *a = &call->args.gated_activation;
    rng *r = &call->rng;
    const shape s = random_rows(r, traits);
    const double deviation = (double)RANDOM_CHOICE(r, 1, 1, 4, 50);
    if (one_in(r, 2)) {
        shape both = s;
        const int32_t last = s.rank - 1;
        both.sizes[last] *= 2;
        const iop_tensor fused = bell_tensor(call, call->dtype, both, deviation);
        a->gate = iop_tensor_slice(fused, last, 0, s.sizes[last]);
        a->up = iop_tensor_slice(fused, last, s.sizes[last], s.sizes[last]);
    } else {
        a->gate = bell_tensor(call, call->dtype, s, deviation);
        a->up = bell_tensor(call, call->dtype, s, deviation);
    }
    a->out = output_for(call, one_in(r, 2) ? a->gate : a->up, call->dtype);
    a->activation = (int32_t)random_int(r, IOP_ACTIVATION_SILU, IOP_ACTIVATION_SWIGLU_CLAMPED);
    if (a->activation == IOP_ACTIVATION_SWIGLU_CLAMPED) {
        a->alpha = 1.702;
        a->limit = (double)RANDOM_CHOICE(r, 1, 7);
    }
}

void generate_scale_add(test_call *call, unsigned traits) {
    iop_scale_add_args *a = &call->args.scale_add;
    rng *r = &call->rng;
    const shape s = random_rows(r, traits);
    a->a = bell_tensor(call, call->dtype, s, (double)RANDOM_CHOICE(r, 1, 100));
    if (!one_in(r, 3)) a->b = bell_tensor(call, random_float_type(r), s, 1);
    const int32_t out_type = random_out_dtype(call, &a->out_dtype);
    a->out = output_for(call, iop_present(&a->b) && one_in(r, 2) ? a->b : a->a, out_type);
    if (one_in(r, 2)) a->alpha = iop_given_float((double)random_int(r, -6, 6) / 3);
    if (iop_present(&a->b) && one_in(r, 2)) a->beta = iop_given_float((double)random_int(r, -6, 6) / 3);
    if (one_in(r, 3)) a->softcap = (double)RANDOM_CHOICE(r, 1, 30, 5000);
    if (iop_present(&a->b) && a->b.data != a->out.data && s.rank > 1 && one_in(r, 4)) {
        a->b.strides[0] = 0; /* every row gets the same addend */
    }
}
