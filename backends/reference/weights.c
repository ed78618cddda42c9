/* Decoding the formats of weight.h. */
#include "operators.h"

/* The entry of a piece's scales or zeros that covers one value. */
static double block_entry(const iop_weight *weight, const iop_weight_piece *piece, const iop_tensor *entries,
                          int64_t matrix, int64_t row, int64_t column) {
    const int64_t row_block = (row - piece->first_row + piece->scale_origin[0]) / weight->scale_block[0];
    const int64_t column_block = (column + piece->scale_origin[1]) / weight->scale_block[1];
    return iop_float_at(entries, ref_offset(entries, matrix - piece->first_matrix, row_block) + column_block);
}

double iop_ref_weight_scale(const iop_weight *weight, int64_t matrix, int64_t row, int64_t column) {
    const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, row);
    const double scale = block_entry(weight, piece, &piece->scale, matrix, row, column);
    return weight->format == IOP_FORMAT_MXFP4 ? ldexp(1, (int)scale - 127) : scale;
}

void iop_ref_weight_codes(const iop_weight *weight, int64_t matrix, int64_t row, double *codes) {
    static const double e2m1[16] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, row);
    const int64_t start = iop_piece_row_offset(piece, matrix, row);
    if (weight->format != IOP_FORMAT_INT4 && weight->format != IOP_FORMAT_MXFP4) {
        ref_load(&piece->weight, start, weight->columns, codes);
        return;
    }
    const uint8_t *bytes = iop_at(&piece->weight, start);
    for (int64_t k = 0; k < weight->columns; k++) {
        const int nibble = k % 2 ? bytes[k / 2] >> 4 : bytes[k / 2] & 15;
        const double zero = iop_present(&piece->zero) ? block_entry(weight, piece, &piece->zero, matrix, row, k) : 8;
        codes[k] = weight->format == IOP_FORMAT_MXFP4 ? e2m1[nibble] : nibble - zero;
    }
}

void iop_ref_weight_row(const iop_weight *weight, int64_t matrix, int64_t row, double *values) {
    iop_ref_weight_codes(weight, matrix, row, values);
    if (weight->format == IOP_FORMAT_DENSE) return;
    for (int64_t k = 0; k < weight->columns; k++)
        values[k] *= iop_ref_weight_scale(weight, matrix, row, k);
}

void iop_ref_multiply(const iop_weight *weight, int64_t matrix, const double *x, double *out, double *scratch) {
    for (int64_t row = 0; row < weight->rows; row++) {
        iop_ref_weight_row(weight, matrix, row, scratch);
        out[row] = ref_dot(x, scratch, weight->columns);
    }
}
