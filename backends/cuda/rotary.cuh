/* Rotary embedding, for rope, norm_rope_cache and mla_preprocess. */
#pragma once

#include "job.cuh"

struct rotary {
    index_list positions; /* absent if the tables have a row for each token */
    cursor cosines;       /* absent if nothing is rotated */
    cursor sines;
    int64_t cosine_stride;
    int64_t sine_stride;
    int64_t sections[3];
    int64_t pairs;
    bool interleaved;
    bool sections_interleaved;
};

inline rotary rotary_by_position(const job &j, const iop_tensor &positions, const iop_tensor &table, int32_t style) {
    const int64_t pairs = table.shape[1] / 2;
    return {j.indices(positions, "positions", ANY_NEGATIVE, table.shape[0] - 1),
            at(table),
            at(table) + pairs,
            table.strides[0],
            table.strides[0],
            {},
            pairs,
            style == IOP_ROPE_INTERLEAVED};
}

/* For the operators whose arguments have all of rope's settings. */
template <class Args>
rotary rotary_of(const job &j, const Args &a) {
    rotary r = rotary_by_position(j, a.positions, a.cos_sin_table, a.style);
    for (int axis = 0; axis < 3; axis++)
        r.sections[axis] = a.mrope_section[axis];
    r.sections_interleaved = a.mrope_interleaved;
    return r;
}

struct angles {
    run cosines;
    run sines;

    /* Rotates a run of pairs, given as the two runs of the head that hold them. */
    DEVICE void rotate(bool interleaved, run &low, run &high) const {
        const pair_run in = interleaved ? pair_run::unzip(low, high) : pair_run{low, high};
        const pair_run out = {make_run([&](int i) { return in.first[i] * cosines[i] - in.second[i] * sines[i]; }),
                              make_run([&](int i) { return in.second[i] * cosines[i] + in.first[i] * sines[i]; })};
        low = interleaved ? out.zipped(0) : out.first;
        high = interleaved ? out.zipped(1) : out.second;
    }
};

/* Whether every run of pairs is whole, and finds its angles in one row of the table, aligned. */
template <class Args>
bool has_aligned_angles(const Args &a) {
    return a.positions.rank < 2 && a.cos_sin_table.shape[1] % (2 * RUN) == 0 && has_aligned_rows(a.cos_sin_table);
}

DEVICE angles aligned_angles(const rotary &r, int64_t position, int64_t pair) {
    const int64_t entry = position * r.cosine_stride + pair;
    return {load_aligned_run(r.cosines + entry), load_aligned_run(r.sines + entry)};
}

/* Where a head holds the run of pairs from `pair` on. */
struct pair_places {
    int64_t low;
    int64_t low_count;
    int64_t high;
    int64_t high_count; /* may be 0 or less */

    DEVICE pair_places(const rotary &r, int64_t pair) {
        const int64_t count = r.pairs - pair;
        low = r.interleaved ? 2 * pair : pair;
        high = r.interleaved ? low + RUN : pair + r.pairs;
        low_count = r.interleaved ? 2 * count : count;
        high_count = r.interleaved ? 2 * count - RUN : count;
    }
};

/* One token's rows of the tables. */
struct token_rotation {
    const rotary &r;
    int64_t rows[3];

    DEVICE token_rotation(const rotary &settings, int64_t token) : r(settings) {
        rows[0] = r.positions ? r.positions.get(token) : token;
        rows[1] = r.positions.rank == 2 ? r.positions.get(token, 1) : rows[0];
        rows[2] = r.positions.rank == 2 ? r.positions.get(token, 2) : rows[0];
    }

    DEVICE bool applies() const {
        return r.cosines && (rows[0] | rows[1] | rows[2]) >= 0;
    }

    DEVICE angles angles_from(int64_t pair) const {
        const int64_t count = r.pairs - pair;
        const auto in_row = [&](int64_t row) {
            return angles{load_run(r.cosines + (row * r.cosine_stride + pair), count),
                          load_run(r.sines + (row * r.sine_stride + pair), count)};
        };
        angles result = in_row(rows[0]);
#pragma unroll 1
        for (int axis = 1; axis < 3; axis++) {
            const int64_t row = axis == 1 ? rows[1] : rows[2];
            if (row == rows[0]) continue;
            const angles other = in_row(row);
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                if (!follows_axis((uint32_t)pair + i, axis)) continue;
                result.cosines[i] = other.cosines[i];
                result.sines[i] = other.sines[i];
            }
        }
        return result;
    }

    /* The team rotates the `length` values that read(first, count) gives, and hands them to write(first, values,
     * count). Without a rotation they pass unchanged. A member writes only what it has read. */
    template <class Read, class Write>
    DEVICE void rotate_row(team sharers, int64_t length, Read read, Write write) const {
        const int64_t pairs = applies() ? r.pairs : 0;
        sharers.for_runs(pairs, [&](int64_t pair, int64_t) {
            const pair_places places(r, pair);
            run low = read(places.low, places.low_count), high = read(places.high, places.high_count);
            angles_from(pair).rotate(r.interleaved, low, high);
            write(places.low, low, places.low_count);
            write(places.high, high, places.high_count);
        });
        sharers.for_runs(length - 2 * pairs, [&](int64_t first, int64_t count) {
            write(2 * pairs + first, read(2 * pairs + first, count), count);
        });
    }

  private:
    DEVICE bool follows_axis(uint32_t pair, int axis) const {
        if (r.sections_interleaved) return pair % 3 == axis && pair < 3 * r.sections[axis];
        return axis == 1 + (pair >= r.sections[0] + r.sections[1]) && pair >= r.sections[0];
    }
};
