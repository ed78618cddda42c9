/* Reading a weight in any format, as it is stored. */
#pragma once

#include "job.cuh"

/* A tensor [matrices, rows, columns], small enough that many fit in a kernel's parameters. */
struct matrix_stack {
    cursor origin;
    int64_t matrix_stride;
    int64_t row_stride;

    ANYWHERE cursor row(int64_t matrix, int64_t index) const {
        return origin + (matrix * matrix_stride + index * row_stride);
    }
};

inline matrix_stack stack_of(const iop_tensor &tensor) {
    return {at(tensor), tensor.strides[0], tensor.strides[1]};
}

/* What the device needs of an iop_weight_piece. */
struct weight_piece {
    matrix_stack values;
    matrix_stack scales;
    matrix_stack zeros;
    int64_t scale_origin[2];
    int64_t first_matrix;
    int64_t first_row;
    int64_t rows;
};

inline weight_piece device_piece(const iop_weight_piece &p) {
    return {stack_of(p.weight), stack_of(p.scale), stack_of(p.zero), {p.scale_origin[0], p.scale_origin[1]},
            p.first_matrix,     p.first_row,       p.weight.shape[1]};
}

inline int64_t piece_count(const iop_weight &weight) {
    return (weight.matrices - 1) * weight.piece_step + weight.pieces_per_matrix;
}

inline const iop_weight &weight_of(job &j, const iop_tensor &handle, const char *name) {
    const iop_weight &weight = *(const iop_weight *)handle.data;
    if (weight.packed) j.fail(IOP_ERR_UNSUPPORTED, "%s was packed by another backend, in a layout of its own", name);
    return weight;
}

struct weight_format {
    int64_t scale_block[2];
    int32_t format;
};

inline weight_format format_of(const iop_weight &weight) {
    return {{weight.scale_block[0], weight.scale_block[1]}, weight.format};
}

/* One row of a weight. `matrix` and `row` count from the whole weight's first. */
class weight_row {
  public:
    DEVICE weight_row(const weight_format &f, const weight_piece &piece, int64_t matrix, int64_t row)
        : format(f.format), block_columns(f.scale_block[1]), first_column(piece.scale_origin[1]) {
        matrix -= piece.first_matrix;
        row -= piece.first_row;
        values = piece.values.row(matrix, row);
        if (format == IOP_FORMAT_DENSE) return;
        int64_t row_block = row + piece.scale_origin[0];
        take_digit(row_block, f.scale_block[0]);
        scales = piece.scales.row(matrix, row_block);
        zeros = piece.zeros.row(matrix, row_block);
    }

    /* The stored numbers from column `first`, a multiple of RUN, before zeros and scales. */
    DEVICE run codes(int64_t first, int64_t count) const {
        if (format != IOP_FORMAT_INT4 && format != IOP_FORMAT_MXFP4) return load_run(values + first, count);
        const uint32_t word = nibbles(first, count);
        if (format == IOP_FORMAT_INT4) return make_run([&](int i) { return (float)(word >> 4 * i & 15); });
        /* An e2m1 code is an f16 with the same low exponent bits, and so 2^14 times too small. */
        return make_run([&](int i) {
            const uint32_t code = word >> 4 * i;
            return unpack_pair<IOP_F16>((code & 7) << 9 | (code & 8) << 12).x * 0x1p14f;
        });
    }

    DEVICE float scale(int64_t block) const {
        const float stored = load(scales + block);
        return format == IOP_FORMAT_MXFP4 ? ldexpf(1, (int)stored - 127) : stored;
    }

    DEVICE run decode(int64_t first, int64_t count) const {
        run result = codes(first, count);
        if (format == IOP_FORMAT_DENSE) return result;
        int64_t block = first + first_column;
        int64_t left_in_block = block_columns - take_digit(block, block_columns);
        float factor = scale(block), offset = zero(block);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if (left_in_block-- == 0 && i < count) {
                block++;
                left_in_block = block_columns - 1;
                factor = scale(block);
                offset = zero(block);
            }
            result[i] = (result[i] - offset) * factor;
        }
        return result;
    }

  private:
    int format;
    int64_t block_columns;
    int64_t first_column;
    cursor values, scales = {}, zeros = {};

    DEVICE float zero(int64_t block) const {
        return format == IOP_FORMAT_INT4 ? load_or(zeros + block, 8) : 0;
    }

    DEVICE uint32_t nibbles(int64_t first, int64_t count) const {
        const cursor bytes = values + first / 2;
        if (count >= RUN && bytes.aligned_to(4)) return *(const uint32_t *)bytes.address;
        uint32_t word = 0;
        for (int i = 0; i < RUN / 2 && 2 * i < count; i++)
            word |= (uint32_t)(uint8_t)bytes.address[i] << 8 * i;
        return word;
    }
};

/* The matrices of a weight that indices on the device choose, one for each head of a product. */
struct matrix_choice {
    const int *matrices;        /* NULL if head h takes matrix h; a head whose entry is negative gives nothing useful */
    const weight_piece *pieces; /* on the device; NULL if there is only `piece` */
    int64_t piece_step;
    weight_piece piece;

    DEVICE const weight_piece &piece_of(int64_t matrix, int64_t row) const {
        if (!pieces) return piece;
        const weight_piece *found = pieces + matrix * piece_step;
        while (row >= found->first_row + found->rows)
            found++;
        return *found;
    }
};
