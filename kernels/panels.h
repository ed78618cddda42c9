/* The packed form of a matrix [depth, columns].
 *
 * A panel is 16 columns, which fill the lanes of a product's accumulators. Its rows are dealt, two at a time, to four
 * planes that lie far apart, and in each plane one panel follows another. A kernel that walks down the panels thus
 * reads four long sequential streams, which the hardware prefetches a third faster than one.
 *
 * An instruction set may ask for its bf16 panels to be paired instead, which is the layout of words.h. A paired panel
 * has no planes: it is one run of 64-byte lines, in each of which two rows take turns. Its depth is padded with zeros
 * to a multiple of IOP_PAIR_DEPTH. */
#ifndef IOP_KERNELS_PANELS_H
#define IOP_KERNELS_PANELS_H

#include <stdbool.h>
#include <stdint.h>

#define IOP_PANEL_COLUMNS INT64_C(16)
#define IOP_PANEL_PLANES INT64_C(4)
#define IOP_PANEL_DEPTH (2 * IOP_PANEL_PLANES) /* rows in one round of the planes */
#define IOP_PANEL_STEP (2 * IOP_PANEL_COLUMNS) /* elements that a round adds to each plane */
#define IOP_PAIR_DEPTH INT64_C(32)

/* Strides are in elements. */
typedef struct iop_panels {
    void *data;
    int64_t panel_stride;
    int64_t plane_stride; /* unused if paired */
    bool paired;
} iop_panels;

/* Within one paired panel. */
static inline int64_t iop_pair_offset(int64_t row, int64_t column) {
    return row / 2 * IOP_PANEL_STEP + column * 2 + row % 2;
}

static inline int64_t iop_panel_offset(const iop_panels *panels, int64_t row, int64_t column) {
    if (panels->paired)
        return column / IOP_PANEL_COLUMNS * panels->panel_stride + iop_pair_offset(row, column % IOP_PANEL_COLUMNS);
    return column / IOP_PANEL_COLUMNS * panels->panel_stride + row / 2 % IOP_PANEL_PLANES * panels->plane_stride +
           row / IOP_PANEL_DEPTH * IOP_PANEL_STEP + row % 2 * IOP_PANEL_COLUMNS + column % IOP_PANEL_COLUMNS;
}

/* The layout of a matrix, which takes IOP_PANEL_PLANES * plane_stride elements. */
static inline iop_panels iop_lay_out_panels(void *data, int64_t depth, int64_t columns) {
    const int64_t panel_stride = (depth + IOP_PANEL_DEPTH - 1) / IOP_PANEL_DEPTH * IOP_PANEL_STEP;
    const int64_t plane = (columns + IOP_PANEL_COLUMNS - 1) / IOP_PANEL_COLUMNS * panel_stride;
    /* Planes a power of two apart would compete for the same cache sets. */
    const int64_t stagger = plane >= 16384 ? 9 * IOP_PANEL_STEP : 0;
    return (iop_panels){data, panel_stride, plane + stagger, false};
}

/* The same if paired, which takes panel_stride elements for each panel. */
static inline iop_panels iop_lay_out_pairs(void *data, int64_t depth) {
    return (iop_panels){data, (depth + IOP_PAIR_DEPTH - 1) / IOP_PAIR_DEPTH * IOP_PAIR_DEPTH * IOP_PANEL_COLUMNS, 0,
                        true};
}

#endif
