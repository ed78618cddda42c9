#include "avx2/vectors.h"

/* One row. `next_*` are byte offsets to what will be needed after it. */
typedef struct row {
    const char *x;
    char *residual;
    char *out;
    const float *weight;
    const float *bias;
    int64_t next_x;
    int64_t next_residual;
} row;

INLINE sixteen read_input(int32_t dtype, bool with_residual, const row *r, int64_t i, int64_t n) {
    const sixteen x = load_some(dtype, element(dtype, r->x, i), n);
    if (!with_residual) return x;
    const sixteen residual = load_some(dtype, element(dtype, r->residual, i), n);
    return (sixteen){_mm256_add_ps(x.low, residual.low), _mm256_add_ps(x.high, residual.high)};
}

/* The two sets of sums swap places at each step, so that four chains hide the latency. */
INLINE void add_squares(int32_t dtype, bool with_residual, const row *r, sixteen sums[2], int64_t i, int64_t n) {
    const sixteen y = read_input(dtype, with_residual, r, i, n);
    const sixteen added = {_mm256_fmadd_ps(y.low, y.low, sums[0].low), _mm256_fmadd_ps(y.high, y.high, sums[0].high)};
    sums[0] = sums[1];
    sums[1] = added;
}

INLINE void normalize(int32_t dtype, int32_t out_dtype, bool with_residual, const row *r, __m256 factor, int64_t i,
                      int64_t n) {
    sixteen y = read_input(dtype, with_residual, r, i, n);
    prefetch(element(dtype, r->x, i), r->next_x);
    if (with_residual) {
        prefetch(element(dtype, r->residual, i), r->next_residual);
        store_some(dtype, element(dtype, r->residual, i), y, n);
    }
    y = (sixteen){_mm256_mul_ps(y.low, factor), _mm256_mul_ps(y.high, factor)};
    if (r->weight) {
        const sixteen weight = load_some(IOP_F32, r->weight + i, n);
        y = (sixteen){_mm256_mul_ps(y.low, weight.low), _mm256_mul_ps(y.high, weight.high)};
    }
    if (r->bias) {
        const sixteen bias = load_some(IOP_F32, r->bias + i, n);
        y = (sixteen){_mm256_add_ps(y.low, bias.low), _mm256_add_ps(y.high, bias.high)};
    }
    store_some(out_dtype, element(out_dtype, r->out, i), y, n);
}

INLINE void normalize_rows(int32_t dtype, int32_t out_dtype, bool with_residual, const iop_norm *norm) {
    const int64_t bytes = iop_element_bytes(dtype);
    for (int64_t index = 0; index < norm->rows; index++) {
        const row r = {
            .x = element(dtype, norm->x.data, index * norm->x.stride),
            .residual = with_residual ? element(dtype, norm->residual.data, index * norm->residual.stride) : NULL,
            .out = element(out_dtype, norm->out.data, index * norm->out.stride),
            .weight = norm->weight,
            .bias = norm->bias,
            .next_x = norm->rows > 1 ? norm->x.stride * bytes : 0,
            .next_residual = norm->rows > 1 ? norm->residual.stride * bytes : 0,
        };
        const __m256 zero = _mm256_setzero_ps();
        sixteen sums[2] = {{zero, zero}, {zero, zero}};
        IN_SIXTEENS(norm->length, add_squares, dtype, with_residual, &r, sums);
        const float total = sum_of_lanes(
            _mm256_add_ps(_mm256_add_ps(sums[0].low, sums[0].high), _mm256_add_ps(sums[1].low, sums[1].high)));
        const __m256 factor = _mm256_set1_ps(1 / sqrtf(total / (float)norm->length + norm->eps));
        IN_SIXTEENS(norm->length, normalize, dtype, out_dtype, with_residual, &r, factor);
    }
}

INLINE void rms_norm(int32_t dtype, const iop_norm *norm) {
    if (norm->out.dtype != dtype)
        normalize_rows(dtype, IOP_F32, norm->residual.data != NULL, norm);
    else if (norm->residual.data)
        normalize_rows(dtype, dtype, true, norm);
    else
        normalize_rows(dtype, dtype, false, norm);
}

void iop_uk_rms_norm_avx2(const iop_norm *norm) {
    WITH_FLOAT_TYPE(norm->x.dtype, rms_norm, norm);
}
