#include "cpu/rotary.h"

int64_t iop_rotary_buffer_size(const iop_rotary *rotary) {
    return rotary->table->dtype == IOP_F32 && rotary->positions->rank == 1 ? 0 : rotary->table->shape[1];
}

static int mrope_row(const iop_rotary *rotary, int64_t pair) {
    const int64_t *section = rotary->mrope_section;
    if (rotary->mrope_interleaved) return pair < 3 * section[pair % 3] ? (int)(pair % 3) : 0;
    return pair < section[0] ? 0 : pair < section[0] + section[1] ? 1 : 2;
}

iop_rotation iop_rotation_of(const iop_kernels *k, const iop_rotary *rotary, int64_t token, float *buffer) {
    const iop_tensor *table = rotary->table;
    const iop_rotation none = {0};
    if (!iop_present(table)) return none;
    const int rows = rotary->positions->rank == 2 ? 3 : 1;
    int64_t starts[3];
    for (int row = 0; row < rows; row++) {
        const int64_t position = iop_index_at(rotary->positions, row * rotary->positions->strides[0] + token);
        if (position < 0) return none;
        starts[row] = position * table->strides[0];
    }
    const int64_t pairs = table->shape[1] / 2;
    const float *cos = buffer;
    if (rows == 1) {
        cos = iop_floats_of(k, table, starts[0], 2 * pairs, buffer);
    } else {
        for (int64_t pair = 0; pair < pairs; pair++) {
            const int64_t start = starts[mrope_row(rotary, pair)];
            buffer[pair] = iop_float_at(table, start + pair);
            buffer[pairs + pair] = iop_float_at(table, start + pairs + pair);
        }
    }
    return (iop_rotation){.pairs = pairs, .cos = cos, .sin = cos + pairs, .style = rotary->style};
}
