/* Transposes sixteen rows into a panel. Every layout is a transposition of 32-bit words, a whole line of each row at a
 * time; they differ in where the resulting vectors go. */
#include "avx512/transpose.h"

typedef struct layout {
    int64_t planes;        /* 1 if paired */
    int64_t plane_vectors; /* that a plane takes before it is the next one's turn */
    bool split_words;      /* a word is two values that belong in different rows of the panel */
} layout;

INLINE void pack_block(layout l, const void *const *rows, int64_t first, int64_t bytes, int64_t ahead, char *to,
                       int64_t plane_bytes) {
    __m512i x[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        if (ahead) prefetch(rows[i], first + ahead);
        x[i] = load_512((const char *)rows[i] + first, bytes);
    }
    transpose_words(x);
    const int64_t round = l.planes * l.plane_vectors;
    UNROLL for (int64_t i = 0; i < LANES; i++) {
        if (i / round * round * 4 >= bytes) break;
        const int64_t line = i / round * l.plane_vectors + i % l.plane_vectors;
        _mm512_storeu_si512(to + i / l.plane_vectors % l.planes * plane_bytes + line * LINE_BYTES,
                            l.split_words ? separate_halves(x[i]) : x[i]);
    }
}

INLINE void pack(layout l, int64_t bytes, const void *const *rows, int64_t ahead, char *to, int64_t plane_bytes) {
    int64_t done = 0;
    for (; done + LINE_BYTES <= bytes; done += LINE_BYTES, to += LANES / l.planes * LINE_BYTES)
        pack_block(l, rows, done, LINE_BYTES, ahead, to, plane_bytes);
    if (done < bytes) pack_block(l, rows, done, bytes - done, ahead, to, plane_bytes);
}

void iop_uk_pack_panel_avx512(int32_t dtype, int64_t depth, const void *const *rows, const iop_panels *panels) {
    if (dtype == IOP_BF16)
        pack((layout){1, LANES, false}, 2 * depth, rows, 0, panels->data, 0);
    else if (dtype == IOP_F16)
        pack((layout){IOP_PANEL_PLANES, 1, true}, 2 * depth, rows, 0, panels->data, 2 * panels->plane_stride);
    else
        pack((layout){IOP_PANEL_PLANES, 2, false}, 4 * depth, rows, 0, panels->data, 4 * panels->plane_stride);
}

void iop_uk_pack_codes_avx512(int64_t bytes, const void *const *rows, int64_t ahead, const iop_code_panel *panel) {
    if (iop_has_nibbles(panel->format))
        pack((layout){IOP_PANEL_PLANES, 1, false}, bytes, rows, ahead, (char *)panel->codes, panel->plane_bytes);
    else
        pack((layout){IOP_PANEL_PLANES, 2, true}, bytes, rows, ahead, (char *)panel->codes, panel->plane_bytes);
}
