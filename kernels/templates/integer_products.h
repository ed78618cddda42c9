/* Products of integer weights with 8-bit activations, for a few rows or a CPU with no product of quads.
 *
 * A panel's sixteen columns are PARTS vectors of `words`. The including file says how they are multiplied:
 *   add_pairs(sums, b, a)     adds products of 16-bit values
 *   start_quads(step)         the sums before a step of 4-bit codes
 *   add_quads(sums, b, a)     adds products of unsigned and signed bytes, in a form of its own
 *   finish_quads(sums)        gives those as floats
 *   QUADS_REMOVE_OFFSET       whether start_quads has taken out iop_nibble_offset */
#ifndef IOP_KERNELS_TEMPLATES_INTEGER_PRODUCTS_H
#define IOP_KERNELS_TEMPLATES_INTEGER_PRODUCTS_H

#include "templates/code_walk.h"
#include "templates/tiles.h"

#define PARTS (IOP_PANEL_COLUMNS / LANES)
#define MOST_CHAINS 4

typedef struct integer_job {
    const iop_code_product *product;
    int64_t first_row;
    code_walk walk;
    int64_t first_step; /* these three are for int8 */
    int64_t steps;
    words sums[WIDE_ROWS][PARTS];
    _Alignas(64) float totals[NARROW_ROWS][IOP_PANEL_COLUMNS]; /* for 4 bits: a copy of c, with a constant stride */
    panel_row scales;
    panel_row zeros;
} integer_job;

/* Sets the job's sums, and moves its walk on. Few rows share the registers of many, to have enough independent sums. */
INLINE void wide_tile(int32_t format, int64_t rows, int64_t width, integer_job *job) {
    (void)width;
    const int64_t chains = MOST_CHAINS * rows <= WIDE_ROWS ? MOST_CHAINS : 2 * rows <= WIDE_ROWS ? 2 : 1;
    words sums[WIDE_ROWS][PARTS];
    UNROLL for (int64_t i = 0; i < rows * chains * PARTS; i++) sums[i / PARTS][i % PARTS] = no_words();
    const iop_wide_step *first = (const iop_wide_step *)a_row(job->product, job->first_row) + job->first_step;
    row_walk a = start_rows(rows, first, job->product->a_bytes);
    code_walk walk = job->walk;
    int64_t left = job->steps;
    do {
        UNROLL for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++) {
            prefetch_quarter(format, &walk, 0);
            UNROLL for (int64_t pair = 0; pair < IOP_QUARTER_DEPTH / 2; pair++) {
                words b[PARTS];
                UNROLL for (int64_t part = 0; part < PARTS; part++) b[part] =
                    widen_codes(walk.codes + (pair * PARTS + part) * 2 * LANES);
                UNROLL for (int64_t i = 0; i < rows * PARTS; i++) {
                    words *sum = &sums[pair % chains * rows + i / PARTS][i % PARTS];
                    *sum = add_pairs(*sum, b[i % PARTS], splat_word(in_row(&a, i / PARTS, 16 * plane + 4 * pair)));
                    KEEP(*sum);
                }
            }
            finish_quarter(format, &walk, plane);
        }
        advance_rows(rows, &a, sizeof(iop_wide_step));
    } while (--left > 0);
    job->walk = walk;
    UNROLL for (int64_t i = 0; i < rows * PARTS; i++) {
        words total = sums[i / PARTS][i % PARTS];
        UNROLL for (int64_t chain = 1; chain < chains; chain++) total =
            add_words(total, sums[chain * rows + i / PARTS][i % PARTS]);
        job->sums[i / PARTS][i % PARTS] = total;
    }
}

EACH_WIDE_HEIGHT(DEFINE_TILE, 1, wide_int8, wide_tile, IOP_FORMAT_INT8, integer_job)

typedef void integer_tile_fn(integer_job *job);
static integer_tile_fn *const wide_tiles[] = {EACH_WIDE_HEIGHT(LIST_TILE, 1, wide_int8)};

INLINE void add_scaled(float *c, vector sum, vector scales, float row_scale) {
    store_vector(c, fused(sum * scales, splat(row_scale), load_vector(c)));
}

INLINE void multiply_wide(const iop_code_product *p) {
    integer_job job;
    job.product = p;
    job.walk = start_walk(IOP_FORMAT_INT8, p, WIDE_ROWS);
    for (int64_t first = 0, rows; first < p->rows; first += rows) {
        rows = next_tile_rows(p->rows - first, WIDE_ROWS);
        job.first_row = first;
        job.walk.codes = p->b.codes;
        for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);) {
            job.first_step = span.first;
            job.steps = span.end - span.first;
            wide_tiles[rows - 1](&job);
            const panel_row scales = load_scales(IOP_FORMAT_INT8, &p->b, span.group);
            for (int64_t row = 0; row < rows; row++) {
                const float scale = ((const iop_wide_step *)a_row(p, first + row))[span.first].scale;
                UNROLL for (int64_t part = 0; part < PARTS; part++) add_scaled(
                    c_row(p, first + row) + part * LANES, to_floats(job.sums[row][part]), part_of(scales, part), scale);
            }
        }
    }
}

INLINE void sum_wide(const iop_code_product *p) {
    integer_job job;
    job.product = p;
    job.walk = start_walk(IOP_FORMAT_INT8, p, WIDE_ROWS);
    job.first_step = 0;
    job.steps = p->steps;
    for (int64_t first = 0, rows; first < p->rows; first += rows) {
        rows = next_tile_rows(p->rows - first, WIDE_ROWS);
        job.first_row = first;
        job.walk.codes = p->b.codes;
        wide_tiles[rows - 1](&job);
        for (int64_t row = 0; row < rows; row++)
            memcpy(c_row(p, first + row), job.sums[row], sizeof job.sums[row]);
    }
}

INLINE void sum_narrow_step(int32_t format, int64_t rows, code_walk *walk, row_walk *a, words sums[][PARTS]) {
    UNROLL for (int64_t i = 0; i < rows * PARTS; i++) sums[i / PARTS][i % PARTS] = start_quads(in_row(a, i / PARTS, 0));
    UNROLL for (int64_t quad = 0; quad < 2 * IOP_PANEL_PLANES; quad++) {
        if (quad % 2 == 0) prefetch_quarter(format, walk, 0);
        words b[PARTS];
        UNROLL for (int64_t part = 0; part < PARTS; part++) b[part] =
            nibbles_of(format, load_words(walk->codes + part * 4 * LANES), quad % 2, IOP_DOUBLED_E2M1_MAX);
        UNROLL for (int64_t i = 0; i < rows * PARTS; i++) {
            words *sum = &sums[i / PARTS][i % PARTS];
            *sum = add_quads(*sum, b[i % PARTS], splat_word(in_row(a, i / PARTS, 4 * quad)));
            KEEP(*sum);
        }
        if (quad % 2) finish_quarter(format, walk, quad / 2);
    }
}

/* Each step has scales of its own, so its sums go straight to the totals, which stay in memory. */
INLINE void narrow_tile(int32_t format, int64_t rows, int64_t width, integer_job *job) {
    (void)width;
    const iop_code_product *p = job->product;
    const float removed = QUADS_REMOVE_OFFSET ? iop_nibble_offset(format) : 0;
    const bool corrects = format == IOP_FORMAT_INT4 || !QUADS_REMOVE_OFFSET;
    code_walk walk = job->walk;
    row_walk a = start_rows(rows, a_row(p, job->first_row), p->a_bytes);
    for (int64_t left = p->steps, group = 0, group_left = 0; left > 0; left--, group_left--) {
        OPAQUE(job); /* leaves the totals and the scales in memory */
        words sums[NARROW_ROWS][PARTS];
        sum_narrow_step(format, rows, &walk, &a, sums);
        if (format == IOP_FORMAT_MXFP4 || group_left == 0) {
            job->scales = load_scales(format, &p->b, group);
            if (format == IOP_FORMAT_INT4) job->zeros = load_negated_zeros(&p->b, group, removed);
            group_left = group++ ? p->b.group_steps : p->b.first_group_steps;
        }
        UNROLL for (int64_t i = 0; i < rows * PARTS; i++) {
            const iop_narrow_step *x = in_row(&a, i / PARTS, 0);
            const vector zero =
                format == IOP_FORMAT_INT4 ? part_of(job->zeros, i % PARTS) : splat(-IOP_DOUBLED_E2M1_MAX);
            vector sum = finish_quads(sums[i / PARTS][i % PARTS]);
            if (corrects) sum = fused(zero, splat(x->sum), sum);
            add_scaled(job->totals[i / PARTS] + i % PARTS * LANES, sum, part_of(job->scales, i % PARTS), x->scale);
        }
        advance_rows(rows, &a, sizeof(iop_narrow_step));
    }
    job->walk.ahead = walk.ahead;
}

EACH_NARROW_HEIGHT(DEFINE_TILE, 1, narrow_int4, narrow_tile, IOP_FORMAT_INT4, integer_job)
EACH_NARROW_HEIGHT(DEFINE_TILE, 1, narrow_mxfp4, narrow_tile, IOP_FORMAT_MXFP4, integer_job)

INLINE void multiply_narrow(const iop_code_product *p) {
    static integer_tile_fn *const tiles[][NARROW_ROWS] = {{EACH_NARROW_HEIGHT(LIST_TILE, 1, narrow_int4)},
                                                          {EACH_NARROW_HEIGHT(LIST_TILE, 1, narrow_mxfp4)}};
    integer_job job;
    job.product = p;
    job.walk = start_walk(IOP_FORMAT_INT4, p, NARROW_ROWS);
    for (int64_t first = 0, rows; first < p->rows; first += rows) {
        rows = next_tile_rows(p->rows - first, NARROW_ROWS);
        job.first_row = first;
        for (int64_t row = 0; row < rows; row++)
            memcpy(job.totals[row], c_row(p, first + row), sizeof job.totals[row]);
        tiles[p->b.format == IOP_FORMAT_MXFP4][rows - 1](&job);
        for (int64_t row = 0; row < rows; row++)
            memcpy(c_row(p, first + row), job.totals[row], sizeof job.totals[row]);
    }
}

#endif
