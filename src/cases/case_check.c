/* Runs a case and compares what it wrote with the file's `out.` tensors. */
#include "cases.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Decoded here from the formats' definitions, so that a fault in the library's conversions cannot cancel out. */
static double decode_float(uint32_t code, int exponent_bits, int mantissa_bits, bool has_infinity) {
    const int top_exponent = (1 << exponent_bits) - 1, one = 1 << mantissa_bits;
    const int exponent = (int)(code >> mantissa_bits) & top_exponent, mantissa = (int)code & (one - 1);
    const int lowest_power = 1 - top_exponent / 2 - mantissa_bits;
    double magnitude = exponent ? ldexp(one + mantissa, lowest_power + exponent - 1) : ldexp(mantissa, lowest_power);
    if (exponent == top_exponent && has_infinity) magnitude = mantissa ? NAN : INFINITY;
    if (exponent == top_exponent && mantissa == one - 1) magnitude = NAN;
    return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

/* Element `index` of a dense tensor on the host, which may be unaligned. */
static double element(const iop_tensor *tensor, int64_t index) {
    union {
        float f32;
        uint16_t u16;
        uint8_t u8;
        int8_t i8;
        int32_t i32;
        int64_t i64;
    } value = {.i64 = 0};
    const size_t size = iop_dtype_size(tensor->dtype);
    memcpy(&value, (const char *)tensor->data + (size_t)index * size, size);
    switch (tensor->dtype) {
    case IOP_F32: return value.f32;
    case IOP_F16: return decode_float(value.u16, 5, 10, true);
    case IOP_BF16: return decode_float(value.u16, 8, 7, true);
    case IOP_FP8_E4M3: return decode_float(value.u8, 4, 3, false);
    case IOP_I8: return value.i8;
    case IOP_U8: return value.u8;
    case IOP_I32: return value.i32;
    default: return (double)value.i64;
    }
}

static double mean_finite_magnitude(const iop_tensor *tensor) {
    double sum = 0, count = 0;
    for (int64_t i = 0, elements = tensor_elements(tensor); i < elements; i++) {
        const double value = element(tensor, i);
        if (!isfinite(value)) continue;
        sum += fabs(value);
        count++;
    }
    return count > 0 ? sum / count : 0;
}

static double largest_finite_magnitude(const iop_tensor *tensor, int64_t first, int64_t count) {
    double largest = 0;
    for (int64_t i = first; i < first + count; i++) {
        const double value = element(tensor, i);
        if (isfinite(value)) largest = fmax(largest, fabs(value));
    }
    return largest;
}

/* The distance from `value` to the next larger magnitude that a result of this type can hold. */
static double rounding_step(int32_t dtype, double value) {
    const double magnitude = isfinite(value) ? fabs(value) : 0;
    switch (dtype) {
    case IOP_F16: return ldexp(1, ilogb(fmax(magnitude, 0x1p-14)) - 10);
    case IOP_BF16: return ldexp(1, ilogb(fmax(magnitude, 0x1p-126)) - 7);
    case IOP_FP8_E4M3: return ldexp(1, ilogb(fmax(magnitude, 0x1p-6)) - 3);
    case IOP_I8: return 1;
    default: return 0;
    }
}

/* The difference beyond `step`, as a share of `size`; infinite where only an exact match will do. */
static double difference(double found, double expected, double step, double size) {
    if (found == expected || (isnan(found) && isnan(expected))) return 0;
    if (!isfinite(found) || !isfinite(expected)) return INFINITY;
    const double beyond = fabs(found - expected) - step;
    return beyond <= 0 ? 0 : size > 0 ? beyond / size : INFINITY;
}

static shape_text describe_index(iop_tensor tensor, int64_t flat) {
    for (int32_t axis = tensor.rank - 1; axis >= 0; axis--) {
        const int64_t size = tensor.shape[axis];
        tensor.shape[axis] = flat % size;
        flat /= size;
    }
    return describe_shape(&tensor);
}

static bool compare_values(const iop_tensor *found, const stored_tensor *stored, bool with_step, case_result *result) {
    const iop_tensor *expected = &stored->view;
    const bool exact = expected->dtype > (with_step ? IOP_I8 : IOP_FP8_E4M3);
    const int64_t count = tensor_elements(expected), width = expected->rank ? expected->shape[expected->rank - 1] : 1;
    const double mean = mean_finite_magnitude(expected);
    int64_t wrong = 0, worst = 0;
    double largest = 0;
    for (int64_t row = 0; row < count; row += width) {
        const double size = exact ? 0 : fmax(mean, largest_finite_magnitude(expected, row, width));
        for (int64_t i = row; i < row + width; i++) {
            const double wanted = element(expected, i), step = with_step ? rounding_step(found->dtype, wanted) : 0;
            const double error = difference(element(found, i), wanted, step, size);
            wrong += error > result->tolerance;
            if (error > largest) worst = i;
            largest = fmax(largest, error);
        }
    }
    result->error = fmax(result->error, largest);
    return wrong == 0 ||
           FAIL(&result->why,
                "%s%s is %.9g, expected %.9g (error %.2g, tolerance %.2g; %" PRId64 " of %" PRId64 " differ)",
                stored->name, describe_index(*expected, worst).text, element(found, worst), element(expected, worst),
                largest, result->tolerance, wrong, count);
}

static bool compare_output(const iop_tensor *found, const stored_tensor *expected, bool with_step,
                           case_result *result) {
    const shape_text found_shape = describe_shape(found), expected_shape = describe_shape(&expected->view);
    if (strcmp(found_shape.text, expected_shape.text) != 0) {
        return FAIL(&result->why, "%s has the shape %s, expected %s", expected->name, found_shape.text,
                    expected_shape.text);
    }
    return compare_values(found, expected, with_step, result);
}

/* Compares one argument with its `out.` tensor or, if the operator only reads it, with its `in.` tensor. */
static case_verdict check_argument(const case_file *file, arena *memory, const call *c, const iop_arg *arg,
                                   case_result *result) {
    const stored_tensor *before = case_tensor(file, CASE_INPUT_PREFIX, arg->name);
    const stored_tensor *after = case_tensor(file, CASE_OUTPUT_PREFIX, arg->name);
    const iop_tensor *tensor = call_tensor(c, arg->name);
    if (!tensor || tensor->layout != IOP_LAYOUT_STRIDED) {
        if (!after) return CASE_PASSED;
        problem_record(&result->why, IOP_ERR_INVALID, "the file has %s, which this call does not give", after->name);
        return CASE_REFUSED;
    }
    const iop_tensor found = arg->flags & IOP_ARG_ON_HOST ? *tensor : arena_download(memory, *tensor);
    if (failed(&result->why)) return CASE_REFUSED;
    if (after) return compare_output(&found, after, file->rounding_step, result) ? CASE_PASSED : CASE_DIFFERS;
    if (before && before->bytes > 0 && !(arg->flags & IOP_ARG_WRITTEN) &&
        memcmp(found.data, before->view.data, before->bytes) != 0) {
        problem_record(&result->why, IOP_ERR_INVALID, "the call changed %s, which it may only read", before->name);
        return CASE_DIFFERS;
    }
    return CASE_PASSED;
}

static bool has_expectations(const case_file *file, problem *why) {
    for (size_t i = 0; i < file->stored.count; i++) {
        if (strncmp(file->stored.tensors[i].name, CASE_OUTPUT_PREFIX, strlen(CASE_OUTPUT_PREFIX)) == 0) {
            return !isnan(file->tolerance) || FAIL(why, "the metadata has no \"tolerance\"");
        }
    }
    return FAIL(why, "the file has no out. tensor, so there is nothing to check");
}

static case_verdict run_case(const case_file *file, arena *memory, bool packed, case_result *result) {
    if (!has_expectations(file, memory->why)) return CASE_REFUSED;
    const call c = case_load_call(file, memory, packed);
    if (c.args && packed) call_pack_weights(memory, &c);
    iop_exec exec;
    if (!call_prepare(memory, &c, &exec) ||
        !succeeded(memory->why, iop_operator_run(memory->ctx, c.op, c.args, &exec)) ||
        !succeeded(memory->why, iop_stream_synchronize(memory->ctx, NULL))) {
        return memory->why->status == IOP_ERR_UNSUPPORTED ? CASE_UNSUPPORTED : CASE_REFUSED;
    }
    snprintf(result->kernel, sizeof result->kernel, "%s", iop_last_kernel());
    case_verdict verdict = CASE_PASSED;
    const iop_arg *arg;
    for (int32_t i = 0; verdict == CASE_PASSED && (arg = iop_operator_arg_at(c.op, i)); i++) {
        verdict = check_argument(file, memory, &c, arg, result);
    }
    return verdict;
}

case_result case_check(iop_context *ctx, const void *bytes, size_t size, bool packed) {
    case_result result = {.verdict = CASE_UNREADABLE};
    case_file file;
    if (case_open(&file, bytes, size, &result.why)) {
        arena memory = {.ctx = ctx, .why = &result.why};
        result.tolerance = file.tolerance;
        result.verdict = run_case(&file, &memory, packed || file.packed, &result);
        arena_release(&memory);
    }
    case_close(&file);
    return result;
}
