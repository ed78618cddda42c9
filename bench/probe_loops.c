#include "probe_loops.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define LINE_BYTES 64
#define STEP_VECTORS (PROBE_STEP_BYTES / VECTOR_BYTES)
#define FEW_CHAINS 10
#define FEW_INTEGER_CHAINS 8
#if defined(__AVX512F__) || defined(__aarch64__)
#define MANY_CHAINS 24
#define MANY_INTEGER_CHAINS 24
#else
#define MANY_CHAINS 14 /* with the two operands, all 16 registers */
#define MANY_INTEGER_CHAINS 12
#endif
#define INLINE static inline __attribute__((always_inline))

typedef long long bits __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

INLINE void store_past_cache(bits *destination, bits value) {
#if defined(__AVX512F__)
    _mm512_stream_si512((__m512i *)destination, value);
#elif defined(__AVX2__)
    _mm256_stream_si256((__m256i *)destination, value);
#elif defined(__SSE2__)
    _mm_stream_si128((__m128i *)destination, value);
#else
    *destination = value;
#endif
}

typedef enum access { READ, COPY, COPY_PAST_CACHE, UPDATE } access;

INLINE void step(access kind, bits *destination, const bits *source, bits *sums) {
    UNROLLED
    for (int i = 0; i < STEP_VECTORS; i++) {
        switch (kind) {
        case READ: sums[i] ^= source[i]; break;
        case COPY: destination[i] = source[i]; break;
        case COPY_PAST_CACHE: store_past_cache(&destination[i], source[i]); break;
        case UPDATE: destination[i] = source[i] + 1; break;
        }
    }
}

INLINE void walk(access kind, char *destination, const char *source, size_t bytes, probe_pattern pattern) {
    const size_t part = bytes / pattern.streams;
    bits sums[STEP_VECTORS] = {{0}};
    for (size_t offset = 0; offset < part; offset += PROBE_STEP_BYTES) {
        for (size_t at = offset; at < bytes; at += part) {
            for (size_t line = 0; pattern.prefetch && line < PROBE_STEP_BYTES; line += LINE_BYTES) {
                __builtin_prefetch(source + at + pattern.prefetch + line);
                if (kind == COPY) __builtin_prefetch(destination + at + pattern.prefetch + line, 1);
            }
            step(kind, (bits *)(destination + at), (const bits *)(source + at), sums);
        }
    }
    UNROLLED
    for (int i = 1; i < STEP_VECTORS; i++)
        sums[0] ^= sums[i];
    volatile bits used = sums[0];
    (void)used;
}

static void read_loop(char *destination, const char *source, size_t bytes, probe_pattern pattern) {
    walk(READ, destination, source, bytes, pattern);
}

static void copy_loop(char *destination, const char *source, size_t bytes, probe_pattern pattern) {
    if (pattern.bypass_cache) {
        walk(COPY_PAST_CACHE, destination, source, bytes, pattern);
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
    } else {
        walk(COPY, destination, source, bytes, pattern);
    }
}

static void update_loop(char *destination, const char *source, size_t bytes, probe_pattern pattern) {
    (void)source;
    walk(UPDATE, destination, destination, bytes, pattern);
}

INLINE double run_chains(int64_t steps, int chains) {
    /* Values that the compiler cannot know, and that stay normal however long the chains run. */
    volatile float half = 0.5f;
    floats factor = (floats){0} + half, sums[MANY_CHAINS];
    UNROLLED
    for (int i = 0; i < chains; i++)
        sums[i] = factor * (float)i;
    for (int64_t round = 0; round < steps; round++) {
        UNROLLED
        for (int i = 0; i < chains; i++) {
            FORGET(factor);
            sums[i] += factor * factor;
            FORGET(sums[i]);
        }
    }
    UNROLLED
    for (int i = 1; i < chains; i++)
        sums[0] += sums[i];
    volatile floats used = sums[0];
    (void)used;
    return 2.0 * (double)steps * chains * VECTOR_BYTES / sizeof(float);
}

static double multiply_add(int64_t steps, bool many_chains) {
    return many_chains ? run_chains(steps, MANY_CHAINS) : run_chains(steps, FEW_CHAINS);
}

typedef uint32_t integers __attribute__((vector_size(VECTOR_BYTES)));

/* Adds `*products` products to each lane. Operands that were widened first have 16 bits. */
INLINE integers add_products(integers sum, integers a, integers b, integers ones, bool widened_first, int *products) {
#if defined(__AVX512F__)
    *products = widened_first ? 2 : 4;
    if (widened_first) return sum + (integers)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    return sum + (integers)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)a, (__m512i)b), (__m512i)ones);
#elif defined(__AVX2__)
    *products = widened_first ? 2 : 4;
    if (widened_first) return sum + (integers)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    return sum + (integers)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)b), (__m256i)ones);
#elif defined(__SSE2__)
    (void)ones, (void)widened_first;
    *products = 2;
    return sum + (integers)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__aarch64__)
    (void)ones;
    *products = widened_first ? 1 : 4;
    if (widened_first)
        return (integers)vmlal_s16((int32x4_t)sum, vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
    return (integers)vpadalq_s16((int32x4_t)sum, vmlal_high_s8(low, (int8x16_t)a, (int8x16_t)b));
#else
    (void)ones, (void)widened_first;
    *products = 1;
    return sum + a * b;
#endif
}

INLINE double run_integer_chains(int64_t steps, int chains, bool widened_first) {
    integers ones = (integers){0} + 0x10001, a = ones, b = ones, sums[MANY_INTEGER_CHAINS] = {{0}};
    int products = 0;
    FORGET(ones);
    FORGET(b);
    for (int64_t round = 0; round < steps; round++) {
        UNROLLED
        for (int i = 0; i < chains; i++) {
            FORGET(a);
            sums[i] = add_products(sums[i], a, b, ones, widened_first, &products);
            FORGET(sums[i]);
        }
    }
    return 2.0 * (double)steps * chains * products * VECTOR_BYTES / sizeof(uint32_t);
}

static double multiply_add_integers(int64_t steps, bool many_chains, bool widened_first) {
    if (widened_first)
        return many_chains ? run_integer_chains(steps, MANY_INTEGER_CHAINS, true)
                           : run_integer_chains(steps, FEW_INTEGER_CHAINS, true);
    return many_chains ? run_integer_chains(steps, MANY_INTEGER_CHAINS, false)
                       : run_integer_chains(steps, FEW_INTEGER_CHAINS, false);
}

const probe_loops PROBE_LOOPS = {PROBE_ISA, read_loop, copy_loop, update_loop, multiply_add, multiply_add_integers};
