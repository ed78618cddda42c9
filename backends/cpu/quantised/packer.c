#include "cpu/quantised/packer.h"

#include "cpu/quantised/layout.h"

static int64_t tensor_bytes(const iop_tensor *tensor) {
    return iop_present(tensor) ? iop_row_count(tensor) * iop_row_length(tensor) * iop_element_bytes(tensor->dtype) : 0;
}

static bool scaled_alike(const iop_weight_piece *a, const iop_weight_piece *b) {
    return a->scale.dtype == b->scale.dtype && a->zero.dtype == b->zero.dtype &&
           a->scale.shape[2] == b->scale.shape[2] &&
           (a->scale.shape[2] == 1 || a->scale_origin[1] == b->scale_origin[1]);
}

size_t iop_packed_code_bytes(const iop_weight *weight) {
    const int64_t pieces = (weight->matrices - 1) * weight->piece_step + weight->pieces_per_matrix;
    int64_t stored = 0;
    for (const iop_weight_piece *piece = weight->pieces; piece < weight->pieces + pieces; piece++) {
        if (!scaled_alike(piece, weight->pieces)) return 0;
        stored += tensor_bytes(&piece->weight) + tensor_bytes(&piece->scale) + tensor_bytes(&piece->zero);
    }
    if (!iop_fits_panels(weight, 0)) return 0;
    const int64_t packed = iop_lay_out_codes(weight).bytes;
    return packed <= stored + stored / 20 ? (size_t)packed : 0;
}

static void copy_scales(int64_t groups, iop_row_scales to, iop_row_scales from) {
    const int64_t bytes = iop_element_bytes(from.dtype);
    for (int64_t group = 0; group < groups; group++) {
        for (int64_t byte = 0; byte < bytes; byte++)
            ((char *)to.scales)[group * to.stride * bytes + byte] =
                ((const char *)from.scales)[group * from.stride * bytes + byte];
        if (to.zeros && from.zeros) to.zeros[group * to.stride] = from.zeros[group * from.stride];
    }
}

static uint8_t *codes_of(const iop_weight_piece *piece, int64_t matrix, int64_t row) {
    return iop_at(&piece->weight, iop_piece_row_offset(piece, matrix, row));
}

void iop_pack_code_rows(const iop_cpu *cpu, const iop_weight *weight, const iop_weight_piece *piece, int64_t matrix,
                        int64_t first_row, int64_t end_row) {
    const iop_code_layout layout = iop_lay_out_codes(weight);
    const iop_code_panel panel = iop_packed_code_panel(weight, &layout, matrix, first_row, 0);
    const int64_t count = (end_row == weight->rows ? iop_round_up(end_row, IOP_PANEL_COLUMNS) : end_row) - first_row;
    const int64_t bytes = piece->weight.shape[2];
    const void *rows[IOP_PANEL_COLUMNS];
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = iop_min(first_row + i, end_row - 1);
        rows[i] = codes_of(piece, matrix, row);
        copy_scales(layout.groups, iop_panel_scales(&panel, first_row + i),
                    iop_piece_scales(weight, piece, matrix, row));
    }
    if (count == IOP_PANEL_COLUMNS) {
        cpu->quantised.pack_codes(bytes, rows, 256, &panel);
        return;
    }
    const int64_t padded = iop_round_up(bytes, iop_code_bytes(weight->format, IOP_STEP_DEPTH));
    for (int64_t i = 0; i < count; i++) {
        for (int64_t byte = 0; byte < padded; byte++)
            *iop_code_at(&panel, (first_row + i) % IOP_PANEL_COLUMNS, byte) =
                byte < bytes ? ((const uint8_t *)rows[i])[byte] : 0;
    }
}

void iop_unpack_code_row(const iop_weight *weight, const iop_weight_piece *piece, int64_t matrix, int64_t row) {
    const iop_code_layout layout = iop_lay_out_codes(weight);
    const iop_code_panel panel = iop_packed_code_panel(weight, &layout, matrix, row, 0);
    iop_read_panel_row(&panel, row, 0, piece->weight.shape[2], codes_of(piece, matrix, row));
    /* The rows of a block each hold its scales, and the first gives them back. */
    if (row == piece->first_row || (row - piece->first_row + piece->scale_origin[0]) % weight->scale_block[0] == 0)
        copy_scales(layout.groups, iop_piece_scales(weight, piece, matrix, row), iop_panel_scales(&panel, row));
}
