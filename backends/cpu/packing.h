/* Dense weights in the cpu backend's own layout: each matrix, transposed, in the panels of panels.h. The packer hands
 * the other formats to quantised/packer.h. */
#ifndef IOP_CPU_PACKING_H
#define IOP_CPU_PACKING_H

#include "cpu/driver.h"

extern const iop_backend_packer iop_cpu_packer;

/* The matrices' panels follow one another, so a matrix is a range of columns. These begin at `depth` and `row`. */
iop_panels iop_packed_panels(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row,
                             int64_t depth);

/* Packs `columns` rows, a multiple of IOP_PANEL_COLUMNS, into memory for columns * depth values, the depth rounded up
 * to a multiple of IOP_PAIR_DEPTH. */
iop_panels iop_pack_panels(const iop_kernels *k, int32_t dtype, int64_t depth, int64_t columns, const void *const *rows,
                           void *memory);

/* Copies n values of a row from column `first`, whether the weight is packed or not. */
void iop_read_weight_row(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row, int64_t first,
                         int64_t n, void *to);

/* Of a weight that is not packed. */
static inline const void *iop_stored_row(const iop_weight *weight, int64_t matrix, int64_t row, int64_t first) {
    const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, row);
    return iop_at(&piece->weight, iop_piece_row_offset(piece, matrix, row) + first);
}

#endif
