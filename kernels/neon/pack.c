/* Transposes stored rows into panels. */
#include "neon/transpose.h"

INLINE void pack_panel(int32_t dtype, int64_t depth, const void *const *rows, iop_panels panels) {
    const int64_t bytes = iop_element_bytes(dtype);
    panels.paired = dtype == IOP_BF16;
    const int64_t padded = iop_round_up(depth, panels.paired ? IOP_PAIR_DEPTH : IOP_PANEL_DEPTH);
    for (int64_t k = 0; k < padded; k += VECTOR_BYTES / bytes) {
        uint8x16_t columns[IOP_PANEL_COLUMNS];
        char *first = element(dtype, panels.data, iop_panel_offset(&panels, k, 0));
        load_columns(rows, k * bytes, depth * bytes, columns);
        if (panels.paired)
            store_transposed(4, columns, first, MOST_WORDS, 0);
        else
            store_transposed(bytes, columns, first, 2, panels.plane_stride * bytes);
    }
}

void iop_uk_pack_panel_neon(int32_t dtype, int64_t depth, const void *const *rows, const iop_panels *panels) {
    WITH_FLOAT_TYPE(dtype, pack_panel, depth, rows, *panels);
}

INLINE void pack_codes(int32_t format, int64_t bytes, const void *const *rows, int64_t ahead, iop_code_panel panel) {
    const int64_t word_bytes = iop_word_bytes(format),
                  per_plane = iop_code_bytes(format, IOP_QUARTER_DEPTH) / word_bytes;
    panel.format = format;
    for (int64_t byte = 0; byte < iop_round_up(bytes, iop_code_bytes(format, IOP_STEP_DEPTH)); byte += VECTOR_BYTES) {
        uint8x16_t columns[IOP_PANEL_COLUMNS];
        for (int i = 0; byte % LINE_BYTES == 0 && i < IOP_PANEL_COLUMNS; i++)
            prefetch(rows[i], byte + ahead);
        load_columns(rows, byte, bytes, columns);
        store_transposed(word_bytes, columns, iop_code_at(&panel, 0, byte), per_plane, panel.plane_bytes);
    }
}

void iop_uk_pack_codes_neon(int64_t bytes, const void *const *rows, int64_t ahead, const iop_code_panel *panel) {
    if (iop_has_nibbles(panel->format))
        pack_codes(IOP_FORMAT_INT4, bytes, rows, ahead, *panel);
    else
        pack_codes(IOP_FORMAT_INT8, bytes, rows, ahead, *panel);
}
