/* How the headers beside this one define what SIMDe lacks. A macro of SIMDe's with the same name wins, unless it has
 * been undefined. */
#ifndef TEST_EMULATION_LANES_H
#define TEST_EMULATION_LANES_H

#include <math.h>
#include <string.h>

#include "../model.h"

typedef uint32_t __mmask32;
typedef uint64_t __mmask64;
#define __mmask8 simde__mmask8
#define __mmask16 simde__mmask16

/* A vector of any width and type. */
typedef union soft_vector {
    __m512 m512;
    __m512i m512i;
    __m256 m256[2];
    __m256i m256i[2];
    __m128 m128[4];
    __m128i m128i[4];
    model_row row;
    float f32[16];
    int8_t i8[64];
    uint8_t u8[64];
    int16_t i16[32];
    uint16_t u16[32];
    int32_t i32[16];
    uint32_t u32[16];
    int64_t i64[8];
    uint64_t u64[8];
} soft_vector;

/* One lane of a vector that is a variable, as in SOFT_LANE(a, u16, i). The build turns strict aliasing off. */
#define SOFT_LANE(vector, member, index) (((const __typeof__(((soft_vector *)0)->member[0]) *)&(vector))[index])

#define SOFT_FUNCTION(type, name, parameters) static __attribute__((noinline, unused)) type(name) parameters

/* A function whose result has `count` lanes of soft_vector's `member`. The last argument gives lane i. */
#define SOFT_LANEWISE(type, name, parameters, member, count, ...)                                                      \
    SOFT_FUNCTION(type, name, parameters) {                                                                            \
        union {                                                                                                        \
            soft_vector lanes;                                                                                         \
            type whole;                                                                                                \
        } result;                                                                                                      \
        for (int i = 0; i < (count); i++)                                                                              \
            result.lanes.member[i] = (__VA_ARGS__);                                                                    \
        return result.whole;                                                                                           \
    }

/* The same for a mask. The last argument gives bit i. */
#define SOFT_BITWISE(name, parameters, count, ...)                                                                     \
    SOFT_FUNCTION(uint64_t, name, parameters) {                                                                        \
        uint64_t result = 0;                                                                                           \
        for (int i = 0; i < (count); i++)                                                                              \
            result |= (uint64_t)((__VA_ARGS__) != 0) << i;                                                             \
        return result;                                                                                                 \
    }

#define SOFT_BIT(mask, i) ((mask) >> (i)&1)

#endif
