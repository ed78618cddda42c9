/* Elements of any type as f32, singly and in runs of up to eight. Every conversion rounds to nearest even. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "inferop/backend.h"

#define ANYWHERE __host__ __device__ __forceinline__
#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;

ANYWHERE int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

ANYWHERE int64_t greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

ANYWHERE int64_t clamped(int64_t value, int64_t low, int64_t high) {
    return lesser(greater(value, low), high);
}

template <class A, class B>
ANYWHERE constexpr A ceil_div(A a, B b) {
    return (a + (A)b - 1) / (A)b;
}

ANYWHERE bool present(const iop_tensor &tensor) {
    return tensor.dtype != IOP_DTYPE_NONE;
}

ANYWHERE bool is_16_bit(int dtype) {
    return dtype == IOP_F16 || dtype == IOP_BF16;
}

/* From a table of four bits a type, which spares every address a branch. Not for i64, which only index_list reads. */
ANYWHERE int bytes_of(int dtype) {
    constexpr uint32_t sizes = 4 << 4 * IOP_F32 | 2 << 4 * IOP_F16 | 2 << 4 * IOP_BF16 | 1 << 4 * IOP_FP8_E4M3 |
                               1 << 4 * IOP_I8 | 1 << 4 * IOP_U8 | 4 << 4 * IOP_I32;
    return sizes >> 4 * dtype & 15;
}

/* The address and type of an element, and so of the row that it begins. */
struct cursor {
    char *address;
    int dtype;

    ANYWHERE cursor operator+(int64_t elements) const {
        return {address + elements * bytes_of(dtype), dtype};
    }
    ANYWHERE explicit operator bool() const {
        return dtype != IOP_DTYPE_NONE;
    }
    ANYWHERE bool aligned_to(int bytes) const {
        return ((uintptr_t)address & (bytes - 1)) == 0;
    }
};

/* An absent tensor gives a cursor that is false. */
ANYWHERE cursor at(const iop_tensor &tensor, int64_t i = 0, int64_t j = 0, int64_t k = 0) {
    return cursor{(char *)tensor.data, tensor.dtype} +
           (i * tensor.strides[0] + j * tensor.strides[1] + k * tensor.strides[2]);
}

DEVICE float2 fp8_pair_to_float(uint16_t codes) {
    return __half22float2(__half2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3)));
}

DEVICE float load(cursor from) {
    switch (from.dtype) {
    case IOP_F32: return *(const float *)from.address;
    case IOP_F16: return __half2float(*(const __half *)from.address);
    case IOP_BF16: return __bfloat162float(*(const __nv_bfloat16 *)from.address);
    case IOP_FP8_E4M3: return fp8_pair_to_float(*(const uint8_t *)from.address).x;
    case IOP_I8: return *(const int8_t *)from.address;
    default: return *(const uint8_t *)from.address;
    }
}

DEVICE float load_or(cursor from, float absent) {
    return from ? load(from) : absent;
}

/* Unlike fminf and fmaxf, this keeps a NaN. */
DEVICE float clamp_float(float value, float low, float high) {
    return value < low ? low : value > high ? high : value;
}

/* NaN gives 0. Caches stop at -127 before they get here. */
DEVICE int saturate_to_i8(float value) {
    return __float2int_rn(clamp_float(value, -128, 127));
}

DEVICE void store(cursor to, float value) {
    switch (to.dtype) {
    case IOP_F32: *(float *)to.address = value; break;
    case IOP_F16: *(__half *)to.address = __float2half_rn(value); break;
    case IOP_BF16: *(__nv_bfloat16 *)to.address = __float2bfloat16_rn(value); break;
    case IOP_FP8_E4M3: *(uint8_t *)to.address = __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3); break;
    default: *(int8_t *)to.address = (int8_t)saturate_to_i8(value); break;
    }
}

/* Two values of a 16-bit type in one word, the first in its low half. */
template <int DTYPE>
DEVICE uint32_t pack_pair(float first, float second) {
    uint32_t word;
    if (DTYPE == IOP_F16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    if (DTYPE == IOP_BF16) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    return word;
}

template <int DTYPE>
DEVICE float2 unpack_pair(uint32_t word) {
    if (DTYPE == IOP_BF16) return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
    return __half22float2(__half2(__half2_raw{(uint16_t)word, (uint16_t)(word >> 16)}));
}

constexpr int RUN = 8;

/* What one thread moves at a time: 16 bytes of a 16-bit type. */
struct run {
    float values[RUN];

    DEVICE float &operator[](int i) {
        return values[i];
    }
    DEVICE float operator[](int i) const {
        return values[i];
    }
};

template <class F>
DEVICE run make_run(F value_of) {
    run result;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        result[i] = value_of(i);
    return result;
}

DEVICE run operator*(const run &a, float factor) {
    return make_run([&](int i) { return a[i] * factor; });
}

DEVICE run operator+(const run &a, const run &b) {
    return make_run([&](int i) { return a[i] + b[i]; });
}

DEVICE run operator*(const run &a, const run &b) {
    return make_run([&](int i) { return a[i] * b[i]; });
}

DEVICE float sum_of(const run &a) {
    return ((a[0] + a[1]) + (a[2] + a[3])) + ((a[4] + a[5]) + (a[6] + a[7]));
}

/* NaNs are ignored. */
DEVICE float largest_magnitude(const run &a, float so_far) {
#pragma unroll
    for (int i = 0; i < RUN; i++)
        so_far = fmaxf(so_far, fabsf(a[i]));
    return so_far;
}

/* Up to a run of pairs. */
struct pair_run {
    run first;
    run second;

    /* From two runs in which they alternate. */
    static DEVICE pair_run unzip(const run &low, const run &high) {
        const auto value = [&](int i) { return i < RUN ? low[i % RUN] : high[i % RUN]; };
        return {make_run([&](int i) { return value(2 * i); }), make_run([&](int i) { return value(2 * i + 1); })};
    }
    DEVICE run zipped(int half) const {
        return make_run([&](int i) { return (i % 2 ? second : first)[half * RUN / 2 + i / 2]; });
    }
};

template <class F>
DEVICE run run_of_pairs(F pair_of) {
    return make_run([&](int i) { return i % 2 ? pair_of(i / 2).y : pair_of(i / 2).x; });
}

template <int DTYPE>
DEVICE run unpack_run(uint4 bits) {
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
    return run_of_pairs([&](int pair) { return unpack_pair<DTYPE>(words[pair]); });
}

template <int DTYPE>
DEVICE uint4 pack_run(const run &a) {
    return {pack_pair<DTYPE>(a[0], a[1]), pack_pair<DTYPE>(a[2], a[3]), pack_pair<DTYPE>(a[4], a[5]),
            pack_pair<DTYPE>(a[6], a[7])};
}

/* Eight values of fp8 or i8. */
DEVICE run unpack_bytes(uint2 bits, int dtype) {
    const uint32_t words[] = {bits.x, bits.y};
    if (dtype == IOP_FP8_E4M3)
        return run_of_pairs([&](int pair) { return fp8_pair_to_float((uint16_t)(words[pair / 2] >> pair % 2 * 16)); });
    /* The biased code becomes the low byte of the float 2^23, which is cheaper than converting an integer. */
    return make_run([&](int i) {
        return __uint_as_float(__byte_perm(words[i / 4] ^ 0x80808080U, 0x4b000000U, 0x7440 + i % 4)) - (0x1p23f + 128);
    });
}

ANYWHERE int run_alignment(int dtype) {
    return bytes_of(dtype) == 1 ? 8 : 16;
}

/* Whether every row may go through load_aligned_run. True of an absent tensor. */
inline bool has_aligned_rows(const iop_tensor &tensor) {
    for (int axis = 0; axis < tensor.rank - 1; axis++)
        if (tensor.shape[axis] > 1 && tensor.strides[axis] % RUN != 0) return false;
    return at(tensor).aligned_to(run_alignment(tensor.dtype));
}

DEVICE run load_aligned_run(cursor from) {
    if (from.dtype == IOP_BF16) return unpack_run<IOP_BF16>(*(const uint4 *)from.address);
    if (from.dtype == IOP_F16) return unpack_run<IOP_F16>(*(const uint4 *)from.address);
    if (from.dtype != IOP_F32) return unpack_bytes(*(const uint2 *)from.address, from.dtype);
    const float4 low = ((const float4 *)from.address)[0], high = ((const float4 *)from.address)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

DEVICE void store_aligned_run(cursor to, const run &a) {
    if (to.dtype == IOP_BF16) {
        *(uint4 *)to.address = pack_run<IOP_BF16>(a);
    } else if (to.dtype == IOP_F16) {
        *(uint4 *)to.address = pack_run<IOP_F16>(a);
    } else if (to.dtype == IOP_F32) {
        ((float4 *)to.address)[0] = {a[0], a[1], a[2], a[3]};
        ((float4 *)to.address)[1] = {a[4], a[5], a[6], a[7]};
    } else {
        uint64_t codes = 0;
#pragma unroll
        for (int i = 0; i < RUN; i += 2) {
            const uint64_t pair = to.dtype == IOP_I8
                                      ? (saturate_to_i8(a[i]) & 0xff) | (saturate_to_i8(a[i + 1]) & 0xff) << 8
                                      : __nv_cvt_float2_to_fp8x2({a[i], a[i + 1]}, __NV_SATFINITE, __NV_E4M3);
            codes |= pair << 8 * i;
        }
        *(uint64_t *)to.address = codes;
    }
}

/* Out of line, because every kernel has several of them and they are rare. */
inline __device__ __noinline__ run load_ragged_run(cursor from, int count) {
    return make_run([&](int i) { return i < count ? load(from + i) : 0.0f; });
}

inline __device__ __noinline__ void store_ragged_run(cursor to, run a, int count) {
#pragma unroll
    for (int i = 0; i < RUN; i++)
        if (i < count) store(to + i, a[i]);
}

/* At any alignment. Touches only the first `count` values, if that is fewer than a run; the rest are zeros. */
DEVICE run load_run(cursor from, int64_t count) {
    if (count >= RUN && from.aligned_to(run_alignment(from.dtype))) return load_aligned_run(from);
    return load_ragged_run(from, (int)lesser(count, RUN));
}

DEVICE void store_run(cursor to, const run &a, int64_t count) {
    if (count >= RUN && to.aligned_to(run_alignment(to.dtype)))
        store_aligned_run(to, a);
    else
        store_ragged_run(to, a, (int)lesser(count, RUN));
}

/* For what takes a row as a function read(first, count). */
DEVICE auto reader_of(cursor row) {
    return [row](int64_t first, int64_t count) { return load_run(row + first, count); };
}
