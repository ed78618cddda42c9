#include "cpu/quantised/panel_source.h"

void iop_open_panels(iop_panel_source *source, const iop_cpu *cpu, const iop_weight *weight, int64_t matrix) {
    source->cpu = cpu;
    source->weight = weight;
    source->matrix = matrix;
    source->layout = weight->packed ? iop_lay_out_codes(weight) : (iop_code_layout){0};
}

/* Float scales all become f32, since the parts in a panel may differ in type. */
static void gather_scales(iop_panel_source *source, iop_row_scales from, int64_t first, int64_t groups,
                          int64_t column) {
    if (from.dtype == IOP_U8) {
        for (int64_t i = 0; i < groups; i++)
            ((uint8_t *)source->scales)[i * IOP_PANEL_COLUMNS + column] = ((const uint8_t *)from.scales)[first + i];
    } else if (groups == 1) {
        source->scales[column] = iop_scale_at(from.dtype, from.scales, first);
    } else {
        float scales[IOP_MOST_REPACKED_STEPS];
        source->cpu->kernels.widen(from.dtype, groups, (char *)from.scales + first * iop_element_bytes(from.dtype),
                                   scales);
        for (int64_t i = 0; i < groups; i++)
            source->scales[i * IOP_PANEL_COLUMNS + column] = scales[i];
    }
}

static void gather_zeros(iop_panel_source *source, const uint8_t *from, int64_t groups, int64_t column,
                         iop_code_panel *panel) {
    if (!panel->zeros) panel->zeros = memset(source->zeros, IOP_INT4_ZERO, (size_t)(groups * IOP_PANEL_COLUMNS));
    for (int64_t i = 0; i < groups; i++)
        source->zeros[i * IOP_PANEL_COLUMNS + column] = from[i];
}

static int64_t count_groups(const iop_code_panel *panel, int64_t steps) {
    return 1 + iop_ceil_div(iop_max(0, steps - panel->first_group_steps), panel->group_steps);
}

static iop_code_panel repack(iop_panel_source *source, int64_t first_row, int64_t step, int64_t steps) {
    const iop_weight *weight = source->weight;
    iop_code_panel panel;
    const int64_t group = iop_start_code_panel(weight, source->matrix, step, &panel);
    const int64_t groups = count_groups(&panel, steps);
    panel.codes = source->codes;
    panel.plane_bytes = steps * iop_quarter_bytes(weight->format) + 64;
    panel.scales = source->scales;
    if (panel.scale_dtype != IOP_U8) panel.scale_dtype = IOP_F32;

    const int64_t first_byte = iop_code_bytes(weight->format, step * IOP_STEP_DEPTH);
    const void *rows[IOP_PANEL_COLUMNS];
    for (int64_t column = 0; column < IOP_PANEL_COLUMNS; column++) {
        const int64_t row = iop_min(first_row + column, weight->rows - 1);
        const iop_weight_piece *piece = iop_piece_of_row(weight, source->matrix, row);
        rows[column] = iop_at(&piece->weight, iop_piece_row_offset(piece, source->matrix, row) + first_byte);
        const iop_row_scales scales = iop_piece_scales(weight, piece, source->matrix, row);
        gather_scales(source, scales, group, groups, column);
        if (scales.zeros) gather_zeros(source, scales.zeros + group, groups, column, &panel);
    }
    const iop_tensor *stored = &iop_piece_of_row(weight, source->matrix, first_row)->weight;
    const int64_t bytes =
        iop_min(iop_code_bytes(weight->format, steps * IOP_STEP_DEPTH), stored->shape[2] - first_byte);
    const int64_t next_panel = stored->shape[1] > 1 ? IOP_PANEL_COLUMNS * stored->strides[1] : 0;
    source->cpu->quantised.pack_codes(bytes, rows, next_panel, &panel);
    return panel;
}

iop_code_panel iop_panel_at(iop_panel_source *source, int64_t row, int64_t step, int64_t steps) {
    if (!source->weight->packed) return repack(source, row, step, steps);
    return iop_packed_code_panel(source->weight, &source->layout, source->matrix, row, step);
}

IOP_PREFETCHER prefetch_bytes(const char *first, int64_t bytes) {
    for (int64_t byte = 0; byte < bytes; byte += 64)
        __builtin_prefetch(first + byte);
    __builtin_prefetch(first + bytes - 1);
}

void iop_prefetch_groups(const iop_code_panel *from, int64_t groups_on, int64_t steps) {
    iop_code_panel panel = *from;
    iop_skip_groups(&panel, groups_on);
    const int64_t entries = count_groups(&panel, steps) * IOP_PANEL_COLUMNS;
    prefetch_bytes(panel.scales, entries * iop_element_bytes(panel.scale_dtype));
    if (panel.zeros) prefetch_bytes((const char *)panel.zeros, entries);
}

void iop_prefetch_scales(const iop_panel_source *source, int64_t row, int64_t step, int64_t steps) {
    const iop_code_panel panel = iop_packed_code_panel(source->weight, &source->layout, source->matrix, row, step);
    iop_prefetch_groups(&panel, 0, steps);
}
