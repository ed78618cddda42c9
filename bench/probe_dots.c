/* The peak of one instruction that multiplies narrow values. It is compiled once for each, which the flags choose. */
#include <string.h>

#include "probe_loops.h"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

/* PRODUCTS are those of one instruction. */
#if defined(PROBE_AVXVNNI)
typedef __m256i sums, operand;
#define ADD_PRODUCTS _mm256_dpbusd_avx_epi32
#define PRODUCTS 32
#elif defined(PROBE_AVX512_VNNI)
typedef __m512i sums, operand;
#define ADD_PRODUCTS _mm512_dpbusd_epi32
#define PRODUCTS 64
#elif defined(PROBE_AVX512_BF16)
typedef __m512 sums;
typedef __m512bh operand;
#define ADD_PRODUCTS _mm512_dpbf16_ps
#define PRODUCTS 32
#elif defined(PROBE_NEON_DOTPROD)
typedef int32x4_t sums;
typedef int8x16_t operand;
#define ADD_PRODUCTS vdotq_s32
#define PRODUCTS 16
#elif defined(PROBE_NEON_I8MM)
typedef int32x4_t sums;
typedef int8x16_t operand;
#define ADD_PRODUCTS vmmlaq_s32
#define PRODUCTS 32
#else
typedef float32x4_t sums;
typedef bfloat16x8_t operand;
#define ADD_PRODUCTS vbfmmlaq_f32
#define PRODUCTS 16
#endif

#if defined(PROBE_AVXVNNI)
#define CHAINS 14
#else
#define CHAINS 24
#endif

double PROBE_DOTS(int64_t steps) {
    operand factor;
    memset(&factor, 0, sizeof factor);
    sums chains[CHAINS] = {{0}};
    FORGET(factor);
    for (int64_t round = 0; round < steps; round++) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++) {
            chains[i] = ADD_PRODUCTS(chains[i], factor, factor);
            FORGET(chains[i]);
        }
    }
    return 2.0 * (double)steps * CHAINS * PRODUCTS;
}
