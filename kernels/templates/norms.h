/* What rms_norm and rope share. */
#ifndef IOP_KERNELS_TEMPLATES_NORMS_H
#define IOP_KERNELS_TEMPLATES_NORMS_H

/* Rows usually follow one another, so this far ahead of a row's reading is where a later one lies. */
#define PREFETCH_BYTES 4096

/* x, plus the residual if there is one. */
INLINE twin read_sum(int32_t dtype, const char *x, const char *residual, int64_t i, int64_t n) {
    const twin values = load_operand(dtype, element(dtype, x, i), n);
    return residual ? plus(values, load_operand(dtype, element(dtype, residual, i), n)) : values;
}

INLINE void add_squares(int32_t dtype, const char *x, const char *residual, twin *sums, int64_t i, int64_t n) {
    const twin y = read_sum(dtype, x, residual, i, n);
    *sums = times_plus(y, y, *sums);
}

INLINE float sum_of_squares(int32_t dtype, const char *x, const char *residual, int64_t length) {
    twin sums = all_lanes(0), more_sums = all_lanes(0);
    int64_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES) {
        add_squares(dtype, x, residual, &sums, i, 2 * LANES);
        add_squares(dtype, x, residual, &more_sums, i + 2 * LANES, 2 * LANES);
    }
    IN_TWINS_FROM(i, length, add_squares, dtype, x, residual, &sums);
    sums = plus(sums, more_sums);
    return sum_of_lanes(sums.low + sums.high);
}

INLINE float inverse_rms(float squares, int64_t length, float eps) {
    return 1 / sqrtf(squares / (float)length + eps);
}

#endif
