/* Tensors as rows of doubles. Offsets count elements. */
#ifndef IOP_REFERENCE_VALUES_H
#define IOP_REFERENCE_VALUES_H

#include "common/tensor_access.h"

static inline int64_t ref_offset(const iop_tensor *tensor, int64_t i, int64_t j) {
    return i * tensor->strides[0] + j * tensor->strides[1];
}

static inline double ref_value_or(const iop_tensor *tensor, int64_t offset, double absent) {
    return iop_present(tensor) ? iop_float_at(tensor, offset) : absent;
}

static inline void ref_load(const iop_tensor *tensor, int64_t offset, int64_t length, double *row) {
    for (int64_t i = 0; i < length; i++)
        row[i] = iop_float_at(tensor, offset + i);
}

/* Does nothing if the tensor is absent, and likewise ref_store. */
static inline void ref_add(const iop_tensor *tensor, int64_t offset, int64_t length, double *row) {
    if (!iop_present(tensor)) return;
    for (int64_t i = 0; i < length; i++)
        row[i] += iop_float_at(tensor, offset + i);
}

static inline void ref_store(const iop_tensor *tensor, int64_t offset, int64_t length, const double *row) {
    if (!iop_present(tensor)) return;
    for (int64_t i = 0; i < length; i++)
        iop_set_float(tensor, offset + i, (float)row[i]);
}

static inline void ref_clear(double *row, int64_t length) {
    for (int64_t i = 0; i < length; i++)
        row[i] = 0;
}

static inline double ref_dot(const double *a, const double *b, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += a[i] * b[i];
    return sum;
}

/* NaNs are ignored. */
static inline double ref_largest_magnitude(const double *row, int64_t length) {
    double largest = 0;
    for (int64_t i = 0; i < length; i++)
        if (fabs(row[i]) > largest) largest = fabs(row[i]);
    return largest;
}

/* Unlike fmin and fmax, this keeps a NaN. */
static inline double ref_clamp(double value, double low, double high) {
    if (value < low) return low;
    return value > high ? high : value;
}

/* A cap of 0 is off. */
static inline double ref_softcap(double value, double cap) {
    return cap == 0 ? value : cap * tanh(value / cap);
}

static inline double ref_sigmoid(double value) {
    return 1 / (1 + exp(-value));
}

/* ln sum exp(values): -infinity if there are none, and NaN if one is. */
static inline double ref_log_sum_exp(const double *values, int64_t count) {
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++)
        if (values[i] > largest) largest = values[i];
    const double shift = isfinite(largest) ? largest : 0;
    for (int64_t i = 0; i < count; i++)
        sum += exp(values[i] - shift);
    return shift + log(sum);
}

#endif
