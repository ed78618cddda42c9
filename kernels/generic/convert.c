#include "common/tensor_access.h"
#include "generic/generic.h"

#define WIDEN(type, convert)                                                                                           \
    for (int64_t i = 0; i < n; i++)                                                                                    \
    to[i] = convert(((const type *)from)[i])

#define NARROW(type, convert)                                                                                          \
    for (int64_t i = 0; i < n; i++)                                                                                    \
    ((type *)to)[i] = convert(from[i])

void iop_uk_widen_generic(int32_t dtype, int64_t n, const void *from, float *to) {
    switch (dtype) {
    case IOP_F32: memcpy(to, from, (size_t)n * sizeof *to); break;
    case IOP_F16: WIDEN(uint16_t, iop_f16_to_f32); break;
    case IOP_BF16: WIDEN(uint16_t, iop_bf16_to_f32); break;
    case IOP_FP8_E4M3: WIDEN(uint8_t, iop_fp8_to_f32); break;
    default: WIDEN(int8_t, (float)); break;
    }
}

void iop_uk_narrow_generic(int32_t dtype, int64_t n, const float *from, void *to) {
    switch (dtype) {
    case IOP_F32: memcpy(to, from, (size_t)n * sizeof *from); break;
    case IOP_F16: NARROW(uint16_t, iop_f32_to_f16); break;
    case IOP_BF16: NARROW(uint16_t, iop_f32_to_bf16); break;
    default: iop_uk_quantize_generic(dtype, n, from, 1, to); break;
    }
}

void iop_uk_quantize_generic(int32_t dtype, int64_t n, const float *from, float scale, void *to) {
    for (int64_t i = 0; i < n; i++) {
        if (dtype == IOP_FP8_E4M3)
            ((uint8_t *)to)[i] = iop_f32_to_fp8(from[i] / scale);
        else
            ((int8_t *)to)[i] = iop_f32_to_i8(from[i] / scale);
    }
}

float iop_uk_max_magnitude_generic(int64_t n, const float *x) {
    float largest = 0;
    for (int64_t i = 0; i < n; i++) {
        if (fabsf(x[i]) > largest) largest = fabsf(x[i]);
    }
    return largest;
}

void iop_uk_copy_rows_generic(int64_t count, const void *const *rows, int64_t bytes, char *to, int64_t stride) {
    for (int64_t row = 0; row < count; row++)
        memcpy(to + row * stride, rows[row], (size_t)bytes);
}
