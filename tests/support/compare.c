/* The measure of agreement that docs/testing.md describes. */
#include <stdio.h>

#include "execute.h"

/* A tensor with fewer values than this says little of their usual size, which the generators keep near 1. */
enum { FEW_VALUES = 8 };

static bool differ(difference *why, const char *format, ...) __attribute__((format(printf, 2, 3)));

static bool differ(difference *why, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(why->text, sizeof why->text, format, values);
    va_end(values);
    return false;
}

static double value_at(const iop_tensor *tensor, int64_t offset) {
    return tensor->dtype >= IOP_I32 ? (double)iop_index_at(tensor, offset) : iop_float_at(tensor, offset);
}

static size_t row_bytes(const iop_tensor *tensor) {
    return (size_t)iop_row_length(tensor) * iop_dtype_size(tensor->dtype);
}

static double least_size(const iop_arg *arg, const iop_tensor *want) {
    double sum = 0;
    int64_t finite = 0, nonzero = 0;
    for (int64_t row = 0; row < iop_row_count(want); row++) {
        const int64_t start = iop_row_offset(want, row);
        for (int64_t i = 0; i < iop_row_length(want); i++) {
            const double value = value_at(want, start + i);
            if (!isfinite(value)) continue;
            sum += fabs(value);
            finite++;
            nonzero += value != 0;
        }
    }
    const double mean = finite ? sum / (double)finite : 0;
    return nonzero > 0 && nonzero < FEW_VALUES && !(arg->flags & IOP_ARG_ROW_SCALES) ? fmax(mean, 1) : mean;
}

/* Values that agree before they are stored can round to neighbouring codes. For floats the tolerance covers that. */
static double code_step(int32_t dtype, double magnitude) {
    switch (dtype) {
    case IOP_I8: return 1;
    case IOP_FP8_E4M3: return ldexp(1, ilogb(fmax(magnitude, 0x1p-6)) - 3);
    case IOP_F16: return 0x1p-24;
    default: return 0;
    }
}

/* Returns the first column that differs, or -1. */
static int64_t row_difference(const iop_tensor *want, const iop_tensor *got, int64_t start, double tolerance,
                              double size) {
    for (int64_t i = 0; i < iop_row_length(want); i++)
        if (isfinite(value_at(want, start + i))) size = fmax(size, fabs(value_at(want, start + i)));
    for (int64_t i = 0; i < iop_row_length(want); i++) {
        const double expected = value_at(want, start + i), found = value_at(got, start + i);
        if (expected == found || (isnan(expected) && isnan(found))) continue;
        if (want->dtype >= IOP_I32 || !isfinite(expected) || !isfinite(found) || tolerance == 0) return i;
        if (fabs(found - expected) > tolerance * size + code_step(want->dtype, fabs(expected))) return i;
    }
    return -1;
}

static bool tensors_agree(const iop_arg *arg, const iop_tensor *want, const iop_tensor *got, double tolerance,
                          difference *why) {
    const double size = tolerance > 0 ? least_size(arg, want) : 0;
    for (int64_t row = 0; row < iop_row_count(want); row++) {
        const int64_t start = iop_row_offset(want, row);
        if (memcmp(iop_at(want, start), iop_at(got, start), row_bytes(want)) == 0) continue;
        const int64_t column = row_difference(want, got, start, tolerance, size);
        if (column >= 0)
            return differ(why, "%s, row %" PRId64 ", column %" PRId64 ": found %.9g, expected %.9g (tolerance %g)",
                          arg->name, row, column, value_at(got, start + column), value_at(want, start + column),
                          tolerance);
        if (tolerance == 0) return differ(why, "%s, row %" PRId64 ": equal values, other bits", arg->name, row);
        if (is_poison(iop_at(want, start), row_bytes(want)) && (arg->flags & IOP_ARG_READ))
            return differ(why, "%s, row %" PRId64 " should not have been written", arg->name, row);
    }
    return true;
}

static bool is_written(const iop_arg *arg, const iop_tensor *tensor) {
    if (!tensor || !tensor->data) return false;
    return arg->flags & IOP_ARG_ROW_SCALES ? iop_has_row_scales(tensor) : (arg->flags & IOP_ARG_WRITTEN) != 0;
}

bool same_memory(const test_call *a, const test_call *b) {
    for (int i = 0; i < a->buffer_count; i++)
        if (memcmp(a->buffers[i].bytes, b->buffers[i].bytes, a->buffers[i].size) != 0) return false;
    return true;
}

static bool only_outputs_changed(const test_call *before, const test_call *got) {
    test_call patched;
    call_clone(before, &patched);
    FOR_EACH_ARG(index, before->op) {
        const iop_tensor *from = call_tensor_at(got, index), *to = call_tensor_at(&patched, index);
        if (!is_written(iop_operator_arg_at(before->op, index), from)) continue;
        for (int64_t row = 0; row < iop_row_count(from); row++)
            memcpy(iop_at(to, iop_row_offset(to, row)), iop_at(from, iop_row_offset(from, row)), row_bytes(from));
    }
    const bool same = same_memory(&patched, got);
    call_free(&patched);
    return same;
}

bool calls_agree(const test_call *before, const test_call *want, const test_call *got, match how, difference *why) {
    FOR_EACH_ARG(index, before->op) {
        const iop_arg *arg = iop_operator_arg_at(before->op, index);
        const iop_tensor *expected = call_tensor_at(want, index);
        if (!is_written(arg, expected)) continue;
        const double tolerance = how == MATCH_BITS ? 0 : fmax(before->tolerance, dtype_tolerance(expected->dtype));
        if (!tensors_agree(arg, expected, call_tensor_at(got, index), tolerance, why)) return false;
    }
    return only_outputs_changed(before, got) || differ(why, "an input, or a gap between rows, was written");
}

void expect_agreement(const test_call *before, const test_call *want, const test_call *got, match how) {
    difference why;
    if (calls_agree(before, want, got, how, &why)) return;
    call_print(before);
    EXPECT(false, "%s", why.text);
}
