/* Each rotated value is itself times one factor plus its partner times another. The factors are worked out once for
 * all heads, with the norm's weights in them and in the order in which the type is read. */
#ifndef IOP_KERNELS_TEMPLATES_ROPE_H
#define IOP_KERNELS_TEMPLATES_ROPE_H

#include "templates/norms.h"

#define PIECE_PAIRS INT64_C(256)
#define HEADS_AT_ONCE INT64_C(8) /* whose divisions and roots, a long chain each, are one vector's */

/* For a twin's worth of pairs, which are two runs of values. */
typedef struct factors {
    twin own[2];
    twin partner[2];
} factors;

/* Where the two runs of the n pairs from `pair` begin, and their lengths. */
typedef struct runs {
    int64_t first[2];
    int64_t n[2];
} runs;

INLINE runs runs_of(bool half, int64_t pairs, int64_t pair, int64_t n) {
    if (half) return (runs){{pair, pair + pairs}, {n, n}};
    return (runs){{2 * pair, 2 * pair + 2 * LANES}, {iop_min(2 * n, 2 * LANES), iop_max(2 * n - 2 * LANES, 0)}};
}

INLINE twin swap_pairs(twin x) {
    return (twin){swap_neighbours(x.low), swap_neighbours(x.high)};
}

INLINE void prepare_factors(int32_t dtype, bool half, const iop_rotation *r, factors **next, int64_t pair, int64_t n) {
    const runs at = runs_of(half, r->pairs, pair, n);
    const twin cos = load_some(IOP_F32, r->cos + pair, n), sin = load_some(IOP_F32, r->sin + pair, n);
    const vector alternating = alternate(-1, 1);
    twin weights[2] = {all_lanes(1), all_lanes(1)};
    UNROLL for (int run = 0; run < 2; run++) {
        if (r->weight && at.n[run] > 0) weights[run] = load_some(IOP_F32, r->weight + at.first[run], at.n[run]);
    }
    UNROLL for (int run = 0; run < 2; run++) {
        twin own = half ? cos : repeat_each(run ? cos.high : cos.low);
        twin partner = half ? times(sin, all_lanes(run ? 1 : -1))
                            : times(repeat_each(run ? sin.high : sin.low), (twin){alternating, alternating});
        own = times(own, weights[run]);
        partner = times(partner, half ? weights[1 - run] : swap_pairs(weights[run]));
        (*next)->own[run] = as_operand(dtype, own);
        (*next)->partner[run] = as_operand(dtype, partner);
    }
    ++*next;
}

/* What is constant in one copy of the loops. */
typedef struct variant {
    int32_t dtype;
    bool half;
    bool normalize;
    bool bypass;
} variant;

typedef struct head {
    const char *x;
    char *out;
    int64_t pairs;
    const factors *factors;
    const float *weight;
    float inverse_rms;
} head;

typedef struct rotated {
    twin runs[2];
} rotated;

INLINE rotated turn(variant v, const head *h, const factors *f, int64_t pair, int64_t n) {
    const runs at = runs_of(v.half, h->pairs, pair, n);
    twin x[2] = {all_lanes(0), all_lanes(0)};
    UNROLL for (int run = 0; run < 2; run++) {
        if (at.n[run] > 0) x[run] = load_operand(v.dtype, element(v.dtype, h->x, at.first[run]), at.n[run]);
    }
    prefetch_lines(element(v.dtype, h->x, 2 * pair), PREFETCH_BYTES, 2 * twin_bytes(v.dtype));
    rotated y;
    UNROLL for (int run = 0; run < 2; run++) {
        const twin partner = v.half ? x[1 - run] : swap_pairs(x[run]);
        y.runs[run] = times_plus(x[run], f->own[run], times(partner, f->partner[run]));
        if (v.normalize) y.runs[run] = times(y.runs[run], all_lanes(h->inverse_rms));
    }
    return y;
}

INLINE void store_rotated(variant v, const head *h, rotated y, int64_t pair, int64_t n) {
    const runs at = runs_of(v.half, h->pairs, pair, n);
    UNROLL for (int run = 0; run < 2; run++) {
        if (at.n[run] > 0)
            store_operand(v.dtype, v.bypass, element(v.dtype, h->out, at.first[run]), y.runs[run], at.n[run]);
    }
}

INLINE void rotate(variant v, head *h, int64_t pair, int64_t n) {
    store_rotated(v, h, turn(v, h, h->factors++, pair, n), pair, n);
}

/* Without masks, a few last pairs are cheapest as a whole twin that overlaps the one before. Returns where the others
 * end. Stores that bypass the caches should not overlap. */
INLINE int64_t end_before_overlap(bool bypass, int64_t first, int64_t end) {
    if (HAS_MASKS || bypass) return end;
    const int64_t count = end - first;
    return count > 2 * LANES && count % LANES ? end - count % (2 * LANES) : end;
}

/* The overlapping twin is read first, since the head may be rotated in place. */
INLINE void rotate_head(variant v, head *h, int64_t first, int64_t end) {
    const int64_t before = end_before_overlap(v.bypass, first, end);
    rotated last = {{all_lanes(0), all_lanes(0)}};
    if (before < end) last = turn(v, h, h->factors + (before - first) / (2 * LANES), end - 2 * LANES, 2 * LANES);
    IN_TWINS_FROM(first, before, rotate, v, h);
    if (before < end) store_rotated(v, h, last, end - 2 * LANES, 2 * LANES);
}

INLINE void pass_through(variant v, const head *h, int64_t i, int64_t n) {
    const char *from = element(v.dtype, h->x, i);
    prefetch_lines(from, PREFETCH_BYTES, twin_bytes(v.dtype));
    if (v.dtype != IOP_F32 && !v.normalize) {
        store_bytes(v.bypass, element(v.dtype, h->out, i), load_codes(from, n), 2 * n);
        return;
    }
    twin y = load_operand(v.dtype, from, n);
    if (v.normalize) y = times(y, all_lanes(h->inverse_rms));
    if (v.normalize && h->weight) y = times(y, load_as_operand(v.dtype, h->weight + i, n));
    store_operand(v.dtype, v.bypass, element(v.dtype, h->out, i), y, n);
}

/* The pairs [first, end) of every head, and after the last pair the rest of it. */
INLINE void rotate_piece(variant v, const iop_rotation *r, int64_t first, int64_t end, const factors *prepared) {
    const int64_t rest_end = end == r->pairs && r->x.data != r->out.data ? r->size : 0;
    for (int64_t group = 0; group < r->heads; group += HEADS_AT_ONCE) {
        const int64_t count = iop_min(HEADS_AT_ONCE, r->heads - group);
        float norms[HEADS_AT_ONCE] = {0};
        for (int64_t i = 0; v.normalize && i < count; i++)
            norms[i] = sum_of_squares(v.dtype, element(v.dtype, r->x.data, (group + i) * r->x.stride), NULL, r->size);
        if (v.normalize) {
            for (int64_t i = 0; i < HEADS_AT_ONCE; i++)
                norms[i] = inverse_rms(norms[i], r->size, r->eps);
        }
        for (int64_t i = 0; i < count; i++) {
            head h = {element(v.dtype, r->x.data, (group + i) * r->x.stride),
                      element(v.dtype, r->out.data, (group + i) * r->out.stride),
                      r->pairs,
                      prepared,
                      r->weight,
                      v.normalize ? norms[i] : 1};
            rotate_head(v, &h, first, end);
            IN_TWINS_FROM(2 * r->pairs, rest_end, pass_through, v, &h);
        }
    }
}

static bool can_bypass(const iop_rotation *r) {
    const int64_t bytes = iop_element_bytes(r->out.dtype);
    return r->bypass_cache &&
           ((uintptr_t)r->out.data | (uintptr_t)(r->out.stride * bytes | r->pairs * bytes)) % 16 == 0;
}

INLINE void rotate_in_style(int32_t dtype, bool half, const iop_rotation *rotation) {
    const iop_rotation r = *rotation; /* a copy, which no store can alias */
    const bool bypass = can_bypass(rotation);
    int64_t first = 0;
    do {
        const int64_t end = iop_min(r.pairs, first + PIECE_PAIRS);
        factors prepared[PIECE_PAIRS / (2 * LANES)], *next = prepared;
        const int64_t before = end_before_overlap(bypass, first, end);
        IN_TWINS_FROM(first, before, prepare_factors, dtype, half, &r, &next);
        if (before < end) prepare_factors(dtype, half, &r, &next, end - 2 * LANES, 2 * LANES);
        rotate_piece((variant){dtype, half, r.normalize, bypass}, &r, first, end, prepared);
        first = end;
    } while (first < r.pairs);
}

INLINE void rope(int32_t dtype, const iop_rotation *rotation) {
    if (rotation->style == IOP_ROPE_HALF)
        rotate_in_style(dtype, true, rotation);
    else
        rotate_in_style(dtype, false, rotation);
}

#endif
