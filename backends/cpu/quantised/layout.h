/* Where a quantised weight keeps its codes and scales: as stored, or packed in the panels of quantised.h. */
#ifndef IOP_CPU_QUANTISED_LAYOUT_H
#define IOP_CPU_QUANTISED_LAYOUT_H

#include "cpu/driver.h"

/* Whether a matrix's scales change only between steps, and at the same ones in all its rows, as a panel needs. */
bool iop_fits_panels(const iop_weight *weight, int64_t matrix);

/* A panel without memory, whose groups are those of the matrix from this step. Returns the first one's index. */
int64_t iop_start_code_panel(const iop_weight *weight, int64_t matrix, int64_t step, iop_code_panel *panel);

/* The planes come first, then the scales and then the zeros. In each, one panel follows another, over all matrices. */
typedef struct iop_code_layout {
    int64_t panel_bytes; /* in one plane */
    int64_t plane_bytes;
    int64_t groups;
    int64_t scales_offset;
    int64_t zeros_offset;
    int64_t bytes;
} iop_code_layout;

iop_code_layout iop_lay_out_codes(const iop_weight *weight);

/* The panel that holds a row, from this step. */
iop_code_panel iop_packed_code_panel(const iop_weight *weight, const iop_code_layout *layout, int64_t matrix,
                                     int64_t row, int64_t step);

static inline void iop_skip_groups(iop_code_panel *panel, int64_t groups) {
    panel->scales = (char *)panel->scales + groups * IOP_PANEL_COLUMNS * iop_element_bytes(panel->scale_dtype);
    if (panel->zeros) panel->zeros += groups * IOP_PANEL_COLUMNS;
}

/* One row's scales and zeros. */
typedef struct iop_row_scales {
    void *scales;
    uint8_t *zeros; /* may be NULL */
    int64_t stride;
    int32_t dtype;
} iop_row_scales;

iop_row_scales iop_piece_scales(const iop_weight *weight, const iop_weight_piece *piece, int64_t matrix, int64_t row);
iop_row_scales iop_panel_scales(const iop_code_panel *panel, int64_t row);

/* Copies part of a row as it was stored. `first_byte` is even. */
void iop_read_panel_row(const iop_code_panel *panel, int64_t row, int64_t first_byte, int64_t bytes, uint8_t *to);

/* Up to IOP_PIECE values of a row, from a whole step, whether the weight is packed or not. */
void iop_dequantise_row(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row, int64_t first,
                        int64_t n, float *to);

#endif
