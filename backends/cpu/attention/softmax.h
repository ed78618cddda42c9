/* From a tile's products to its weights: what modifies a score, and the online softmax. */
#ifndef IOP_CPU_ATTENTION_SOFTMAX_H
#define IOP_CPU_ATTENTION_SOFTMAX_H

#include "cpu/attention/tile_step.h"

#define IOP_MOST_BAND_ROWS 64

/* The rows of a unit that meet some tiles together: `rows` from `row` of one head, or all rows of several. */
typedef struct iop_band {
    int64_t head;
    int64_t heads;
    int64_t row;
    int64_t rows;
    int64_t tiles;
    float *scores; /* [rows, tiles, IOP_KEY_TILE] */
} iop_band;

static inline int64_t iop_band_start(const iop_unit *unit, const iop_band *band) {
    return band->head * unit->rows + band->row;
}

/* Turns the scores of a band of one head into weights, and brings the partial result to the same scale. */
void iop_weigh_keys(const iop_step *step, const iop_tile *tiles, const iop_band *band);

#endif
