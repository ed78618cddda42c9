/* Online softmax on tensor-core fragments, which mma and wgmma lay out alike. A warp has 16 rows. A thread has two of
 * them, lane / 4 and 8 more, and of each 8 columns the two from lane % 4 * 2: its element i is in its row i / 2 % 2.
 *
 * A tensor core multiplies hidden values too, by zero, and so can spread a NaN to a token that does not see it. Every
 * token whose result is not finite is therefore left for the finisher to redo. */
#pragma once

#include "items.cuh"

constexpr float LOG2_E = 1.44269504f;

DEVICE float quick_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

DEVICE int row_of_element(int i) {
    return i / 2 % 2;
}

/* Whether the tensor-core kernels can take the options, and write the result. */
inline bool suits_fragments(const attention_problem &p) {
    const int dtype = p.dtype();
    const bool plain_positions = p.shard.count == 1 && p.draft_width < 0;
    return is_16_bit(dtype) && p.scale > 0 && (plain_positions || !p.slopes) && p.v.width % RUN == 0 &&
           (p.out.dtype == dtype || p.out.dtype == IOP_F32) && has_aligned_rows(p.out);
}

/* Which query a row of a tile is. */
struct tile_row {
    int token;
    int head;
    bool live;

    DEVICE tile_row(const attention_problem &p, const work_item &item, int row)
        : token(item.first_token + row / p.tile.heads), head(item.first_head + row % p.tile.heads),
          live(row / p.tile.heads < item.tokens && row % p.tile.heads < item.heads) {}
};

/* Of this thread's two rows. */
struct row_pair {
    float values[2];
};

template <int COUNT>
DEVICE void rescale(float (&sums)[COUNT], row_pair fading) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        sums[i] *= fading.values[row_of_element(i)];
}

/* Scores, as the A operand of the product with the values. */
template <int DTYPE, int COUNT>
DEVICE void pack_weights(const float (&scores)[COUNT], uint32_t (&weights)[COUNT / 2]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++)
        weights[i] = pack_pair<DTYPE>(scores[2 * i], scores[2 * i + 1]);
}

template <int KEYS>
class online_softmax {
  public:
    static constexpr int COUNT = KEYS / 2;
    row_pair largest = {{-INFINITY, -INFINITY}}; /* before `scale` */
    row_pair total = {};                         /* of this thread's columns */

    DEVICE online_softmax(const attention_problem &problem, const work_item &work, int warp_row)
        : p(problem), item(work), first_row(warp_row + lane_index() / 4) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const tile_row row = row_at(r);
            const int2 seen = row.live ? *(const int2 *)&p.views[row.token] : int2{0, INT_MAX};
            first[r] = seen.x;
            end[r] = seen.y;
        }
        plain_first = p.softcap != 0 || p.slopes ? INT_MAX : __reduce_max_sync(ALL_LANES, max(first[0], first[1]));
        plain_last = __reduce_min_sync(ALL_LANES, min(min(end[0], end[1]), item.first_draft)) - KEYS;
    }

    /* Turns one step's products into weights, and returns what the earlier sums must be multiplied by. */
    DEVICE row_pair weigh(float (&scores)[COUNT], int first_key) {
        if (__builtin_expect(first_key < plain_first || first_key > plain_last, 0)) {
            if (p.softcap != 0) cap(scores);
            if (p.slopes) add_alibi(scores, first_key);
            hide(scores, first_key);
        }

        const float factor = p.scale * LOG2_E;
        row_pair fading;
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float tops[2] = {largest.values[r], largest.values[r]}, sums[2] = {};
            for_row(r, [&](int i, int) { tops[i % 2] = fmaxf(tops[i % 2], scores[i]); });
            float top = fmaxf(tops[0], tops[1]);
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
            const float shift = top == -INFINITY ? 0 : top * factor;
            fading.values[r] = top == largest.values[r] ? 1 : quick_exp2(fmaf(largest.values[r], factor, -shift));
            largest.values[r] = top;
            for_row(r, [&](int i, int) { sums[i % 2] += scores[i] = quick_exp2(fmaf(scores[i], factor, -shift)); });
            total.values[r] = fmaf(total.values[r], fading.values[r], sums[0] + sums[1]);
        }
        return fading;
    }

    /* `sums` are the weighted values, from `first_column`. */
    template <int DTYPE, int SUMS>
    DEVICE void store_results(const float (&sums)[SUMS], int first_column) const {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const tile_row row = row_at(r);
            float whole = total.values[r];
            whole += __shfl_xor_sync(ALL_LANES, whole, 1);
            whole += __shfl_xor_sync(ALL_LANES, whole, 2);
            const destination to = row.live ? destination_of(p, item, row.token, row.head) : destination{};
            const float factor = to.conclude(largest.values[r] * p.scale, whole, first_column + lane_index() % 4 == 0);

            float values[SUMS / 2], zero_if_finite = 0;
#pragma unroll
            for (int i = 0; i < SUMS / 2; i++) {
                values[i] = sums[i / 2 * 4 + r * 2 + i % 2] * factor;
                zero_if_finite = fmaf(values[i], 0, zero_if_finite);
            }
            if (row.live && zero_if_finite != 0) ask_for_redo(p, row.token);
            const int columns = row.live ? p.v.width - first_column : 0;
            if (item.plan.splits > 1 || p.out.dtype == IOP_F32)
                store_floats((float *)to.values.address + first_column, values, columns);
            else
                store_halves<DTYPE>((uint16_t *)to.values.address + first_column, values, columns);
        }
    }

  private:
    const attention_problem &p;
    const work_item &item;
    const int first_row;
    int first[2], end[2];
    int plain_first, plain_last; /* a step that starts within these leaves all of the warp's scores as they are */

    DEVICE tile_row row_at(int r) const {
        return tile_row(p, item, first_row + 8 * r);
    }

    /* Of this thread's n-th score in a row. */
    static DEVICE int column_of(int n) {
        return n / 2 * 8 + lane_index() % 4 * 2 + n % 2;
    }

    template <class F>
    static DEVICE void for_row(int r, F visit) {
#pragma unroll
        for (int n = 0; n < COUNT / 2; n++)
            visit(n / 2 * 4 + r * 2 + n % 2, n);
    }

    /* A bit for each of this thread's scores in a row that comes before `column`. */
    static DEVICE uint32_t bits_before(int column) {
        const int own = max(min(column, KEYS) - lane_index() % 4 * 2, 0);
        return (uint32_t)((1ULL << (own / 8 * 2 + min(own % 8, 2))) - 1);
    }

    DEVICE uint32_t without_hidden_drafts(uint32_t seen, int r, int first_key) const {
        const tile_row row = row_at(r);
        for (uint32_t left = row.live ? seen & ~bits_before(item.first_draft - first_key) : 0; left; left &= left - 1) {
            const int n = __ffs(left) - 1;
            const int64_t draft = p.shard.position_of(first_key + column_of(n)) - item.plan.draft_start;
            if (!p.mask_of(row.token)[draft]) seen &= ~(1U << n);
        }
        return seen;
    }

    DEVICE void hide(float (&scores)[COUNT], int first_key) const {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            uint32_t seen = bits_before(end[r] - first_key) & ~bits_before(first[r] - first_key);
            if (p.draft_width >= 0) seen = without_hidden_drafts(seen, r, first_key);
            for_row(r, [&](int i, int n) { scores[i] = seen >> n & 1 ? scores[i] : -INFINITY; });
        }
    }

    /* The hardware's own tanh is too coarse: its error, times a cap of 50, is 2% of a weight. */
    DEVICE void cap(float (&scores)[COUNT]) const {
        const float limit = __fdividef(p.softcap, p.scale), to_exponent = __fdividef(2 * LOG2_E, limit);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            scores[i] = limit - __fdividef(2 * limit, quick_exp2(scores[i] * to_exponent) + 1);
    }

    DEVICE void add_alibi(float (&scores)[COUNT], int first_key) const {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const tile_row row = row_at(r);
            const float slope = row.live ? __fdividef(load(p.slopes + row.head), p.scale) : 0;
            const float distance = row.live ? (float)(p.views[row.token].position - first_key - column_of(0)) : 0;
            for_row(r, [&](int i, int n) { scores[i] -= slope * fabsf(distance - (n / 2 * 8 + n % 2)); });
        }
    }

    template <int VALUES>
    static DEVICE void store_floats(float *row, const float (&values)[VALUES], int columns) {
#pragma unroll
        for (int n = 0; n < VALUES; n += 2)
            if (n * 4 < columns) *(float2 *)(row + column_of(n)) = {values[n], values[n + 1]};
    }

    static DEVICE void exchange(uint32_t &low, uint32_t &high, int distance) {
        const bool upper = lane_index() & distance;
        const uint32_t received = __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
        low = upper ? received : low;
        high = upper ? high : received;
    }

    /* A row's four threads transpose their words, so that each stores 16 bytes at a time. */
    template <int DTYPE, int VALUES>
    static DEVICE void store_halves(uint16_t *row, const float (&values)[VALUES], int columns) {
#pragma unroll
        for (int n = 0; n < VALUES; n += RUN) {
            uint4 words = pack_run<DTYPE>(make_run([&](int i) { return values[n + i]; }));
            exchange(words.x, words.y, 1);
            exchange(words.z, words.w, 1);
            exchange(words.x, words.z, 2);
            exchange(words.y, words.w, 2);
            const int column = n * 4 + lane_index() % 4 * RUN;
            if (column < columns) *(uint4 *)(row + column) = words;
        }
    }
};
