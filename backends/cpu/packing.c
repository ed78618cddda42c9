#include "cpu/packing.h"

#include "cpu/quantised/packer.h"

static int64_t padded_rows(const iop_weight *weight) {
    return iop_round_up(weight->rows, IOP_PANEL_COLUMNS);
}

static bool is_paired(const iop_kernels *k, int32_t dtype) {
    return k->pairs_bf16 && dtype == IOP_BF16;
}

static iop_panels all_panels(const iop_kernels *k, const iop_weight *weight) {
    if (is_paired(k, weight->dtype)) return iop_lay_out_pairs(weight->packed, weight->columns);
    return iop_lay_out_panels(weight->packed, weight->columns, weight->matrices * padded_rows(weight));
}

iop_panels iop_packed_panels(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row,
                             int64_t depth) {
    iop_panels panels = all_panels(k, weight);
    const int64_t offset = iop_panel_offset(&panels, depth, matrix * padded_rows(weight) + row);
    panels.data = (char *)panels.data + offset * iop_element_bytes(weight->dtype);
    return panels;
}

iop_panels iop_pack_panels(const iop_kernels *k, int32_t dtype, int64_t depth, int64_t columns, const void *const *rows,
                           void *memory) {
    /* These are read from the cache, so each panel keeps its planes together. */
    const int64_t plane = iop_ceil_div(depth, IOP_PANEL_DEPTH) * IOP_PANEL_STEP;
    const iop_panels panels = is_paired(k, dtype) ? iop_lay_out_pairs(memory, depth)
                                                  : (iop_panels){memory, IOP_PANEL_PLANES * plane, plane, false};
    for (int64_t column = 0; column < columns; column += IOP_PANEL_COLUMNS) {
        iop_panels panel = panels;
        panel.data = (char *)memory + iop_panel_offset(&panels, 0, column) * iop_element_bytes(dtype);
        k->pack_panel(dtype, depth, rows + column, &panel);
    }
    return panels;
}

static void copy_element(int64_t bytes, void *to, const void *from) {
    if (bytes == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 4);
}

void iop_read_weight_row(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row, int64_t first,
                         int64_t n, void *to) {
    const int64_t bytes = iop_element_bytes(weight->dtype);
    if (!weight->packed) {
        memcpy(to, iop_stored_row(weight, matrix, row, first), (size_t)(n * bytes));
        return;
    }
    const iop_panels column = iop_packed_panels(k, weight, matrix, row, 0);
    for (int64_t i = 0; i < n; i++)
        copy_element(bytes, (char *)to + i * bytes,
                     (char *)column.data + iop_panel_offset(&column, first + i, 0) * bytes);
}

/* Without `from`, zeros. */
static void write_packed_row(const iop_kernels *k, const iop_weight *weight, int64_t matrix, int64_t row,
                             const char *from) {
    static const uint32_t zero = 0;
    const int64_t bytes = iop_element_bytes(weight->dtype);
    const iop_panels column = iop_packed_panels(k, weight, matrix, row, 0);
    for (int64_t i = 0; i < iop_round_up(weight->columns, column.paired ? IOP_PAIR_DEPTH : IOP_PANEL_DEPTH); i++) {
        const void *value = from && i < weight->columns ? (const void *)(from + i * bytes) : &zero;
        copy_element(bytes, (char *)column.data + iop_panel_offset(&column, i, 0) * bytes, value);
    }
}

typedef struct transfer {
    const iop_weight *weight;
    const iop_weight_piece *piece;
    int64_t end_row;
    int64_t first_panel;
    int64_t panels; /* that the piece touches, in each of its matrices */
} transfer;

static void *piece_row(const iop_weight_piece *piece, int64_t matrix, int64_t row) {
    return iop_at(&piece->weight, iop_piece_row_offset(piece, matrix, row));
}

/* A panel that two pieces share is written a row at a time, and the last piece also writes the padding. */
static void pack_panels(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_kernels *k = iop_kernels_of(call);
    const transfer *t = job;
    for (int64_t index = first; index < end; index++) {
        const int64_t matrix = t->piece->first_matrix + index / t->panels;
        const int64_t start = (t->first_panel + index % t->panels) * IOP_PANEL_COLUMNS,
                      stop = start + IOP_PANEL_COLUMNS;
        if (t->weight->format != IOP_FORMAT_DENSE) {
            iop_pack_code_rows(iop_cpu_of(call), t->weight, t->piece, matrix, iop_max(start, t->piece->first_row),
                               iop_min(stop, t->end_row));
            continue;
        }
        if (start >= t->piece->first_row && stop <= t->end_row) {
            const void *rows[IOP_PANEL_COLUMNS];
            for (int64_t row = start; row < stop; row++)
                rows[row - start] = piece_row(t->piece, matrix, row);
            const iop_panels panel = iop_packed_panels(k, t->weight, matrix, start, 0);
            k->pack_panel(t->weight->dtype, t->weight->columns, rows, &panel);
            continue;
        }
        for (int64_t row = iop_max(start, t->piece->first_row); row < stop; row++) {
            if (row < t->end_row || t->end_row == t->weight->rows)
                write_packed_row(k, t->weight, matrix, row, row < t->end_row ? piece_row(t->piece, matrix, row) : NULL);
        }
    }
}

static void unpack_rows(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const transfer *t = job;
    const int64_t rows = t->piece->weight.shape[1];
    for (int64_t index = first; index < end; index++) {
        const int64_t matrix = t->piece->first_matrix + index / rows, row = t->piece->first_row + index % rows;
        if (t->weight->format != IOP_FORMAT_DENSE)
            iop_unpack_code_row(t->weight, t->piece, matrix, row);
        else
            iop_read_weight_row(iop_kernels_of(call), t->weight, matrix, row, 0, t->weight->columns,
                                piece_row(t->piece, matrix, row));
    }
}

static size_t packed_size(void *state, const iop_weight *weight) {
    const iop_cpu *cpu = state;
    if (weight->format != IOP_FORMAT_DENSE) return iop_packed_code_bytes(weight);
    const int64_t bytes = iop_element_bytes(weight->dtype),
                  stored = weight->matrices * weight->rows * weight->columns * bytes;
    const iop_panels panels = all_panels(&cpu->kernels, weight);
    const int64_t count = weight->matrices * padded_rows(weight) / IOP_PANEL_COLUMNS;
    const int64_t packed =
        (panels.paired ? count * panels.panel_stride : IOP_PANEL_PLANES * panels.plane_stride) * bytes;
    /* Padding may add 5%, or less than a page. */
    return packed - stored <= iop_max(stored / 20, 4095) ? (size_t)packed : 0;
}

static iop_status pack(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece) {
    transfer t = {weight, piece, piece->first_row + piece->weight.shape[1], piece->first_row / IOP_PANEL_COLUMNS, 0};
    t.panels = iop_ceil_div(t.end_row, IOP_PANEL_COLUMNS) - t.first_panel;
    iop_run_ranges(call, &t, pack_panels, piece->weight.shape[0] * t.panels, IOP_PANEL_COLUMNS * weight->columns * 4);
    return IOP_OK;
}

static iop_status unpack(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece) {
    const transfer t = {.weight = weight, .piece = piece};
    iop_run_ranges(call, &t, unpack_rows, iop_row_count(&piece->weight), weight->columns * 16);
    return IOP_OK;
}

const iop_backend_packer iop_cpu_packer = {sizeof iop_cpu_packer, packed_size, pack, unpack};
