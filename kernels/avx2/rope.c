#include "avx2/vectors.h"

#define PREFETCH_BYTES 2048

typedef struct head {
    const char *x;
    char *out;
    const float *cos;
    const float *sin;
    int64_t pairs;
} head;

INLINE void rotate_halves(int32_t dtype, int32_t out_dtype, const head *h, int64_t i, int64_t n) {
    const sixteen a = load_some(dtype, element(dtype, h->x, i), n);
    const sixteen b = load_some(dtype, element(dtype, h->x, i + h->pairs), n);
    const sixteen c = load_some(IOP_F32, h->cos + i, n), s = load_some(IOP_F32, h->sin + i, n);
    prefetch(element(dtype, h->x, 2 * i), PREFETCH_BYTES);
    const sixteen first = {_mm256_fmsub_ps(a.low, c.low, _mm256_mul_ps(b.low, s.low)),
                           _mm256_fmsub_ps(a.high, c.high, _mm256_mul_ps(b.high, s.high))};
    const sixteen second = {_mm256_fmadd_ps(b.low, c.low, _mm256_mul_ps(a.low, s.low)),
                            _mm256_fmadd_ps(b.high, c.high, _mm256_mul_ps(a.high, s.high))};
    store_some(out_dtype, element(out_dtype, h->out, i), first, n);
    store_some(out_dtype, element(out_dtype, h->out, i + h->pairs), second, n);
}

/* Four pairs, whose angles are in the lanes of `cos` and `sin` that `which` names. */
INLINE __m256 rotate_neighbours(__m256 x, __m256 cos, __m256 sin, __m256i which) {
    const __m256 crossed = _mm256_mul_ps(_mm256_permute_ps(x, 0xb1), _mm256_permutevar8x32_ps(sin, which));
    return _mm256_fmaddsub_ps(x, _mm256_permutevar8x32_ps(cos, which), crossed);
}

/* Here i and n count values. */
INLINE void rotate_interleaved(int32_t dtype, int32_t out_dtype, const head *h, int64_t i, int64_t n) {
    const sixteen x = load_some(dtype, element(dtype, h->x, i), n);
    const __m256 c = load_some(IOP_F32, h->cos + i / 2, n / 2).low, s = load_some(IOP_F32, h->sin + i / 2, n / 2).low;
    prefetch(element(dtype, h->x, i), PREFETCH_BYTES);
    const sixteen rotated = {rotate_neighbours(x.low, c, s, _mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3)),
                             rotate_neighbours(x.high, c, s, _mm256_setr_epi32(4, 4, 5, 5, 6, 6, 7, 7))};
    store_some(out_dtype, element(out_dtype, h->out, i), rotated, n);
}

INLINE void rotate(int32_t dtype, int32_t out_dtype, const iop_rotation *rotation) {
    const iop_rotation r = *rotation; /* a copy, which no store can alias */
    for (int64_t index = 0; index < r.heads; index++) {
        const head h = {element(dtype, r.x.data, index * r.x.stride),
                        element(out_dtype, r.out.data, index * r.out.stride), r.cos, r.sin, r.pairs};
        if (r.style == IOP_ROPE_HALF)
            IN_SIXTEENS(h.pairs, rotate_halves, dtype, out_dtype, &h);
        else
            IN_SIXTEENS(2 * h.pairs, rotate_interleaved, dtype, out_dtype, &h);
    }
}

INLINE void rotate_into(int32_t out_dtype, const iop_rotation *rotation) {
    if (rotation->x.dtype == out_dtype)
        rotate(out_dtype, out_dtype, rotation);
    else
        rotate(IOP_F32, out_dtype, rotation);
}

void iop_uk_rope_avx2(const iop_rotation *rotation) {
    WITH_FLOAT_TYPE(rotation->out.dtype, rotate_into, rotation);
}
