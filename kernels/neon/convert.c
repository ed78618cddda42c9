#include "neon/vectors.h"

twin iop_neon_load_end(const void *from, int64_t bytes) {
    twin padded = all_lanes(0);
    memcpy(&padded, from, (size_t)bytes);
    return padded;
}

void iop_neon_store_end(void *to, twin bits, int64_t bytes) {
    memcpy(to, &bits, (size_t)bytes);
}

INLINE void widen_step(int32_t dtype, const void *from, float *to, int64_t i, int64_t n) {
    store_some(IOP_F32, to + i, load_values(dtype, element(dtype, from, i), n), n);
}

INLINE void widen(int32_t dtype, int64_t n, const void *from, float *to) {
    IN_TWINS(n, widen_step, dtype, from, to);
}

void iop_uk_widen_neon(int32_t dtype, int64_t n, const void *from, float *to) {
    WITH_CACHE_TYPE(dtype, widen, n, from, to);
}

/* NaN passes the clamp, and converts to 0. */
INLINE uint32x4_t round_to_i8(vector x) {
    return (uint32x4_t)vcvtnq_s32_f32(vminq_f32(vmaxq_f32(x, splat(-IOP_I8_MAX)), splat(IOP_I8_MAX)));
}

INLINE uint32x4_t round_to_fp8(vector x) {
    const vector clamped = vminq_f32(magnitude(x), splat(IOP_FP8_MAX));
    /* Adding a power of two whose last place is fp8's at this size rounds the value, and leaves its steps above that
     * power in the low bits. Subnormals have the steps of the smallest normal values. */
    const uint32x4_t binade = (uint32x4_t)vmaxq_f32(clamped, splat(0x1p-6f)) & 0x7f800000;
    const uint32x4_t rounder = binade + (20 << 23), steps = (uint32x4_t)(clamped + (vector)rounder) - rounder;
    const uint32x4_t code = vsraq_n_u32(steps - ((127 - 6) << 3), binade, 20);
    return vbslq_u32(vceqq_f32(x, x), code | ((uint32x4_t)x >> 24 & 0x80), vdupq_n_u32(0x7f));
}

INLINE uint16x8_t quantize_vector(int32_t dtype, vector x, float scale) {
    return (uint16x8_t)(dtype == IOP_I8 ? round_to_i8(x / scale) : round_to_fp8(x / scale));
}

INLINE void quantize_step(int32_t dtype, const float *from, float scale, char *to, int64_t i, int64_t n) {
    const twin x = load_some(IOP_F32, from + i, n);
    const uint8x16_t words =
        (uint8x16_t)vuzp1q_u16(quantize_vector(dtype, x.low, scale), quantize_vector(dtype, x.high, scale));
    store_bytes(false, to + i, vuzp1q_u8(words, words), n);
}

void iop_uk_quantize_neon(int32_t dtype, int64_t n, const float *from, float scale, void *to) {
    if (dtype == IOP_I8)
        IN_TWINS(n, quantize_step, IOP_I8, from, scale, to);
    else
        IN_TWINS(n, quantize_step, IOP_FP8_E4M3, from, scale, to);
}

INLINE vector quieten(vector x) {
    return vbslq_f32(vceqq_f32(x, x), x, splat(NAN));
}

INLINE void narrow_step(int32_t dtype, const float *from, void *to, int64_t i, int64_t n) {
    const twin x = load_some(IOP_F32, from + i, n);
    store_some(dtype, element(dtype, to, i), dtype == IOP_BF16 ? (twin){quieten(x.low), quieten(x.high)} : x, n);
}

INLINE void narrow(int32_t dtype, int64_t n, const float *from, void *to) {
    IN_TWINS(n, narrow_step, dtype, from, to);
}

void iop_uk_narrow_neon(int32_t dtype, int64_t n, const float *from, void *to) {
    if (iop_element_bytes(dtype) == 1)
        iop_uk_quantize_neon(dtype, n, from, 1, to);
    else
        WITH_FLOAT_TYPE(dtype, narrow, n, from, to);
}
