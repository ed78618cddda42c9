/* The gated activations, for gated_activation and the experts. */
#pragma once

#include "values.cuh"

struct activation {
    int kind; /* iop_activation */
    float alpha;
    float limit;

    DEVICE run operator()(const run &gate, const run &up) const {
        if (kind == IOP_ACTIVATION_GELU)
            return make_run([&](int i) { return gate[i] / 2 * erfcf(gate[i] * -0.70710678f) * up[i]; });
        if (kind == IOP_ACTIVATION_SWIGLU_CLAMPED)
            return make_run([&](int i) {
                const float g = clamp_float(gate[i], -INFINITY, limit);
                return gated(g, alpha * g) * (clamp_float(up[i], -limit, limit) + 1);
            });
        if (kind == IOP_ACTIVATION_SILU) return make_run([&](int i) { return gated(gate[i], gate[i]) * up[i]; });
        /* (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for a negative gate. */
        return make_run([&](int i) {
            const float g = gate[i];
            return gated(g, 1.59576912f * (g + 0.044715f * g * g * g)) * up[i];
        });
    }

  private:
    /* value * sigmoid(logit). The quick division is within 2 ulp, and gives 0 once the divisor passes 2^126. */
    static DEVICE float gated(float value, float logit) {
        return __fdividef(value, 1 + expf(-logit));
    }
};
