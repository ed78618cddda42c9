/* Scalar conversions between f32 and the narrow types. All round to nearest even. */
#ifndef IOP_COMMON_FLOATS_H
#define IOP_COMMON_FLOATS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define IOP_FP8_MAX 448.0f
#define IOP_I8_MAX 127.0f

static inline uint32_t iop_f32_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float iop_f32_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `dropped` bits, rounding to nearest even. */
static inline uint32_t iop_round_off_bits(uint32_t bits, int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

static inline float iop_bf16_to_f32(uint16_t code) {
    return iop_f32_from_bits((uint32_t)code << 16);
}

static inline uint16_t iop_f32_to_bf16(float value) {
    return isnan(value) ? 0x7fc0 : (uint16_t)iop_round_off_bits(iop_f32_bits(value), 16);
}

static inline float iop_f16_to_f32(uint16_t code) {
    const uint32_t magnitude = code & 0x7fffU;
    uint32_t bits = (magnitude << 13) + ((127U - 15) << 23);
    if (magnitude >= 0x7c00) bits |= 0x7f800000;
    if (magnitude < 0x400) bits = iop_f32_bits((float)magnitude * 0x1p-24f);
    return iop_f32_from_bits(bits | (code & 0x8000U) << 16);
}

static inline uint16_t iop_f32_to_f16(float value) {
    const uint32_t sign = (iop_f32_bits(value) >> 16) & 0x8000;
    const float magnitude = fabsf(value);
    if (isnan(value)) return 0x7e00;
    if (magnitude >= 65520.0f) return (uint16_t)(sign | 0x7c00);
    /* One unit in the last place of 0.5 is the subnormals' step, so the addition does the rounding. */
    if (magnitude < 0x1p-14f) return (uint16_t)(sign | (iop_f32_bits(magnitude + 0.5f) - iop_f32_bits(0.5f)));
    return (uint16_t)(sign | iop_round_off_bits(iop_f32_bits(magnitude) - ((127U - 15) << 23), 13));
}

static inline float iop_fp8_to_f32(uint8_t code) {
    const uint32_t magnitude = code & 0x7fU;
    uint32_t bits = (magnitude << 20) + ((127U - 7) << 23);
    if (magnitude == 0x7f) bits = 0x7fc00000;
    if (magnitude < 8) bits = iop_f32_bits((float)magnitude * 0x1p-9f);
    return iop_f32_from_bits(bits | (code & 0x80U) << 24);
}

/* Saturates, infinities too. */
static inline uint8_t iop_f32_to_fp8(float value) {
    const uint32_t sign = (iop_f32_bits(value) >> 24) & 0x80;
    const float magnitude = fabsf(value);
    if (isnan(value)) return 0x7f;
    if (magnitude >= IOP_FP8_MAX) return (uint8_t)(sign | 0x7e);
    if (magnitude < 0x1p-6f) return (uint8_t)(sign | (iop_f32_bits(magnitude + 0x1p14f) - iop_f32_bits(0x1p14f)));
    return (uint8_t)(sign | iop_round_off_bits(iop_f32_bits(magnitude) - ((127U - 7) << 23), 20));
}

/* Saturates to +-127; NaN gives 0. */
static inline int8_t iop_f32_to_i8(float value) {
    if (isnan(value)) return 0;
    if (value >= IOP_I8_MAX) return 127;
    if (value <= -IOP_I8_MAX) return -127;
    return (int8_t)lrintf(value);
}

#endif
