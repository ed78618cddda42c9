#include "cpu/strips.h"

#include "cpu/packing.h"
#include "cpu/quantised/layout.h"

iop_strip iop_strip_at(const iop_gemm_block *block, int64_t column, int64_t first, int64_t most_columns,
                       int64_t most_depth) {
    const int64_t columns = iop_round_up(block->columns, IOP_PANEL_COLUMNS);
    if (column >= columns) {
        column = 0;
        first += most_depth;
    }
    return (iop_strip){column, iop_min(most_columns, columns - column), first,
                       iop_min(most_depth, block->weight->columns - first)};
}

static iop_upcoming list_planes(const iop_strip *s, const void *first, int64_t panel_bytes, int64_t plane_bytes,
                                int64_t run_bytes, const void **runs) {
    const int64_t count = s->columns / IOP_PANEL_COLUMNS * IOP_PANEL_PLANES;
    for (int64_t i = 0; i < count; i++)
        runs[i] = (const char *)first + i / IOP_PANEL_PLANES * panel_bytes + i % IOP_PANEL_PLANES * plane_bytes;
    return (iop_upcoming){runs, count, run_bytes};
}

iop_upcoming iop_strip_memory(const iop_kernels *k, const iop_gemm_block *block, const iop_strip *s,
                              const void **runs) {
    const iop_weight *weight = block->weight;
    const int64_t bytes = iop_element_bytes(weight->dtype), first_row = block->first_column + s->column;
    if (!weight->packed) {
        const int64_t first = iop_code_bytes(weight->format, s->first);
        for (int64_t i = 0; i < s->columns; i++)
            runs[i] = iop_stored_row(weight, block->matrix, iop_min(first_row + i, weight->rows - 1), first);
        return (iop_upcoming){runs, s->columns, iop_code_bytes(weight->format, s->depth) * bytes};
    }
    if (weight->format != IOP_FORMAT_DENSE) {
        const iop_code_layout layout = iop_lay_out_codes(weight);
        const iop_code_panel panel =
            iop_packed_code_panel(weight, &layout, block->matrix, first_row, s->first / IOP_STEP_DEPTH);
        return list_planes(s, panel.codes, layout.panel_bytes, layout.plane_bytes,
                           iop_ceil_div(s->depth, IOP_STEP_DEPTH) * iop_quarter_bytes(weight->format), runs);
    }
    const iop_panels panels = iop_packed_panels(k, weight, block->matrix, first_row, s->first);
    const int64_t run_bytes = iop_ceil_div(s->depth, IOP_PANEL_DEPTH) * IOP_PANEL_STEP * bytes;
    return list_planes(s, panels.data, panels.panel_stride * bytes,
                       panels.paired ? run_bytes : panels.plane_stride * bytes, run_bytes, runs);
}
