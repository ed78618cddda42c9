/* Elementary functions. The polynomials are minimax fits, and NaN stays NaN. */
#ifndef IOP_KERNELS_TEMPLATES_FUNCTIONS_H
#define IOP_KERNELS_TEMPLATES_FUNCTIONS_H

/* 1 + e^(factor * x) */
INLINE vector one_plus_exp(float factor, vector x) {
    return 1 + power_of_two(at_most(128, x * (factor * (float)M_LOG2E)));
}

INLINE vector hyperbolic_tangent(vector x) {
    /* Near zero the formula below cancels. */
    static const float fit[] = {1, -3.333314838e-01f, 1.332598731e-01f, -5.305295178e-02f, 1.725699362e-02f};
    const vector near = x * polynomial(x * x, fit, IOP_COUNT(fit)), far = 1 - 2 / one_plus_exp(2, x);
    return if_below(magnitude(x), 0.5f, near, far);
}

/* The standard normal distribution, with a small relative error in the lower tail too. */
INLINE vector normal_distribution(vector x) {
    /* ln(erfc(z) / t) + z^2 in t = 1 / (1 + z/2), for z up to 10, past which erfc underflows. */
    static const float fit[] = {-1.265203992e+00f, 9.932153570e-01f,  4.372649911e-01f,
                                -2.271150053e-01f, 8.283679211e-01f,  -1.742919442e+00f,
                                1.437552603e+00f,  -5.354307742e-01f, 7.426811834e-02f};
    const vector z = magnitude(x) * (float)M_SQRT1_2, t = 1 / fused(z, splat(0.5f), splat(1));
    const vector exponent = fused(-z, z, polynomial(t, fit, IOP_COUNT(fit)));
    const vector tail = t * 0.5f * power_of_two(exponent * (float)M_LOG2E);
    return if_negative(x, tail, 1 - tail);
}

#endif
