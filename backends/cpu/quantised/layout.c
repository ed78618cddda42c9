#include "cpu/quantised/layout.h"

#include "cpu/packing.h"

static const iop_weight_piece *first_piece(const iop_weight *weight, int64_t matrix) {
    return weight->pieces + matrix * weight->piece_step;
}

bool iop_fits_panels(const iop_weight *weight, int64_t matrix) {
    const iop_weight_piece *first = first_piece(weight, matrix);
    const bool whole_steps =
        weight->scale_block[1] % IOP_STEP_DEPTH == 0 && first->scale_origin[1] % IOP_STEP_DEPTH == 0;
    bool one_group = true, same_origin = true;
    for (const iop_weight_piece *piece = first; piece < first + weight->pieces_per_matrix; piece++) {
        one_group = one_group && piece->scale.shape[2] == 1;
        same_origin = same_origin && piece->scale_origin[1] == first->scale_origin[1];
    }
    return one_group || (whole_steps && same_origin);
}

int64_t iop_start_code_panel(const iop_weight *weight, int64_t matrix, int64_t step, iop_code_panel *panel) {
    const iop_weight_piece *piece = first_piece(weight, matrix);
    const bool one_group = piece->scale.shape[2] == 1;
    const int64_t group_steps = iop_ceil_div(one_group ? weight->columns : weight->scale_block[1], IOP_STEP_DEPTH);
    if (!one_group) step += piece->scale_origin[1] / IOP_STEP_DEPTH;
    *panel = (iop_code_panel){.first_group_steps = group_steps - step % group_steps,
                              .group_steps = group_steps,
                              .format = weight->format,
                              .scale_dtype = piece->scale.dtype};
    return step / group_steps;
}

static int64_t panels_per_matrix(const iop_weight *weight) {
    return iop_ceil_div(weight->rows, IOP_PANEL_COLUMNS);
}

iop_code_layout iop_lay_out_codes(const iop_weight *weight) {
    const iop_weight_piece *piece = weight->pieces;
    const int64_t panels = weight->matrices * panels_per_matrix(weight);
    iop_code_layout layout = {.groups = piece->scale.shape[2]};
    layout.panel_bytes = iop_ceil_div(weight->columns, IOP_STEP_DEPTH) * iop_quarter_bytes(weight->format);
    layout.plane_bytes = panels * layout.panel_bytes;
    /* Planes a power of two apart would compete for the same cache sets. */
    if (layout.plane_bytes >= 65536) layout.plane_bytes += 9 * 64;
    const int64_t entries = panels * layout.groups * IOP_PANEL_COLUMNS;
    layout.scales_offset = IOP_PANEL_PLANES * layout.plane_bytes;
    layout.zeros_offset = layout.scales_offset + entries * iop_element_bytes(piece->scale.dtype);
    layout.bytes = layout.zeros_offset + (iop_present(&piece->zero) ? entries : 0);
    return layout;
}

iop_code_panel iop_packed_code_panel(const iop_weight *weight, const iop_code_layout *layout, int64_t matrix,
                                     int64_t row, int64_t step) {
    uint8_t *memory = weight->packed;
    const int64_t index = matrix * panels_per_matrix(weight) + row / IOP_PANEL_COLUMNS;
    iop_code_panel panel;
    const int64_t group = iop_start_code_panel(weight, 0, step, &panel);
    panel.codes = memory + index * layout->panel_bytes + step * iop_quarter_bytes(weight->format);
    panel.plane_bytes = layout->plane_bytes;
    panel.scales = memory + layout->scales_offset;
    if (iop_present(&weight->pieces->zero)) panel.zeros = memory + layout->zeros_offset;
    iop_skip_groups(&panel, index * layout->groups + group);
    return panel;
}

iop_row_scales iop_piece_scales(const iop_weight *weight, const iop_weight_piece *piece, int64_t matrix, int64_t row) {
    const int64_t block = (row - piece->first_row + piece->scale_origin[0]) / weight->scale_block[0];
    const iop_tensor *scale = &piece->scale, *zero = &piece->zero;
    matrix -= piece->first_matrix;
    return (iop_row_scales){
        iop_at(scale, matrix * scale->strides[0] + block * scale->strides[1]),
        iop_present(zero) ? iop_at(zero, matrix * zero->strides[0] + block * zero->strides[1]) : NULL, 1, scale->dtype};
}

iop_row_scales iop_panel_scales(const iop_code_panel *panel, int64_t row) {
    const int64_t column = row % IOP_PANEL_COLUMNS;
    return (iop_row_scales){(char *)panel->scales + column * iop_element_bytes(panel->scale_dtype),
                            panel->zeros ? panel->zeros + column : NULL, IOP_PANEL_COLUMNS, panel->scale_dtype};
}

void iop_read_panel_row(const iop_code_panel *panel, int64_t row, int64_t first_byte, int64_t bytes, uint8_t *to) {
    const iop_code_panel from = *panel;
    const int64_t column = row % IOP_PANEL_COLUMNS;
    for (int64_t i = 0; i + 2 <= bytes; i += 2)
        memcpy(to + i, iop_code_at(&from, column, first_byte + i), 2);
    if (bytes % 2) to[bytes - 1] = *iop_code_at(&from, column, first_byte + bytes - 1);
}

static void widen_codes(const iop_kernels *k, const iop_weight *weight, int64_t n, const uint8_t *codes, float *to) {
    static const float doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, -0.0f, -1, -2, -3, -4, -6, -8, -12};
    static const float plain[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (!iop_has_nibbles(weight->format)) {
        k->widen(weight->dtype, n, codes, to);
        return;
    }
    const float *values = weight->format == IOP_FORMAT_MXFP4 ? doubled : plain;
    for (int64_t i = 0; i < n; i++)
        to[i] = values[codes[i / 2] >> (i % 2 * 4) & 15];
}

void iop_dequantise_row(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row, int64_t first,
                        int64_t n, float *to) {
    const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, row);
    const int64_t first_byte = iop_code_bytes(weight->format, first);
    iop_row_scales scales;
    if (weight->packed) {
        const iop_code_layout layout = iop_lay_out_codes(weight);
        const iop_code_panel panel = iop_packed_code_panel(weight, &layout, matrix, row, 0);
        uint8_t codes[IOP_PIECE] = {0};
        iop_read_panel_row(&panel, row, first_byte, iop_code_bytes(weight->format, n), codes);
        widen_codes(k, weight, n, codes, to);
        scales = iop_panel_scales(&panel, row);
    } else {
        widen_codes(k, weight, n, iop_stored_row(weight, matrix, row, first_byte), to);
        scales = iop_piece_scales(weight, piece, matrix, row);
    }
    const int64_t block = weight->scale_block[1], start = first + piece->scale_origin[1];
    int64_t entry = start / block * scales.stride;
    for (int64_t i = 0, left = block - start % block; i < n; left = block, entry += scales.stride) {
        const float scale = iop_scale_at(scales.dtype, scales.scales, entry);
        const int zero = scales.zeros ? scales.zeros[entry] : weight->format == IOP_FORMAT_INT4 ? IOP_INT4_ZERO : 0;
        for (const int64_t end = i + iop_min(left, n - i); i < end; i++)
            to[i] = (to[i] - (float)zero) * scale;
    }
}
