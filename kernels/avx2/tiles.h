/* What the product kernels share: register tiles, and reading b. */
#ifndef IOP_KERNELS_AVX2_TILES_H
#define IOP_KERNELS_AVX2_TILES_H

#include "avx2/vectors.h"

/* The tiles use all sixteen registers. Given intrinsics, compilers reorder the steps and then spill accumulators, so
 * the multiply-add is an instruction that they must leave as and where it is. */
INLINE __m256 multiply_add(__m256 a, __m256 b, __m256 sum) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

/* Hides a pointer's value, so that the compiler does not trade it for several offsets and run out of registers. */
#define PIN(pointer) __asm__ volatile("" : "+r"(pointer))

/* bf16 widens in one step a vector if the lanes may be crossed: values 0-3 and 8-11 low, 4-7 and 12-15 high. */
INLINE sixteen widen_operand(int32_t dtype, __m256i codes) {
    if (dtype == IOP_F16)
        return (sixteen){_mm256_cvtph_ps(_mm256_castsi256_si128(codes)),
                         _mm256_cvtph_ps(_mm256_extracti128_si256(codes, 1))};
    const __m256i zero = _mm256_setzero_si256();
    return (sixteen){_mm256_castsi256_ps(_mm256_unpacklo_epi16(zero, codes)),
                     _mm256_castsi256_ps(_mm256_unpackhi_epi16(zero, codes))};
}

INLINE sixteen load_operand(int32_t dtype, const void *from) {
    return dtype == IOP_BF16 ? widen_operand(dtype, load_256(from)) : load_some(dtype, from, 2 * LANES);
}

/* Between the natural order and that of load_operand, either way. */
INLINE sixteen cross_lanes(int32_t dtype, sixteen x) {
    if (dtype != IOP_BF16) return x;
    return (sixteen){_mm256_permute2f128_ps(x.low, x.high, 0x20), _mm256_permute2f128_ps(x.low, x.high, 0x31)};
}

/* Tiles of nearly equal height, since a short last one would wait on its few accumulators: 16 rows are 6 + 5 + 5. */
INLINE int64_t next_tile_rows(int64_t rows_left, int64_t most) {
    if (rows_left <= most) return rows_left;
    if (rows_left <= 2 * most) return (rows_left + 1) / 2;
    return rows_left <= 3 * most ? (rows_left + 2) / 3 : most;
}

/* Works through an iop_upcoming in equal bursts of lines. */
typedef struct prefetcher {
    const void *const *run;
    const void *const *end;
    int64_t offset;
    int64_t run_bytes;
    int64_t burst;
} prefetcher;

INLINE prefetcher start_prefetcher(const iop_upcoming *upcoming, int64_t bursts) {
    if (upcoming->count == 0) return (prefetcher){0};
    const int64_t lines = upcoming->count * iop_ceil_div(upcoming->bytes, LINE);
    return (prefetcher){upcoming->runs, upcoming->runs + upcoming->count, 0, upcoming->bytes,
                        iop_ceil_div(lines, bursts)};
}

INLINE void prefetch_burst(prefetcher *p) {
    for (int64_t bytes_left = p->burst * LINE; bytes_left > 0 && p->run != p->end;) {
        const void *run = *p->run;
        const int64_t stop = iop_min(p->run_bytes, p->offset + bytes_left);
        int64_t offset = p->offset;
        for (; offset < stop; offset += LINE)
            prefetch(run, offset);
        bytes_left -= offset - p->offset;
        p->run += offset >= p->run_bytes;
        p->offset = offset >= p->run_bytes ? 0 : offset;
    }
}

#endif
