/* The packed form of a matrix [depth, columns].
 *
 * A panel is 16 columns, which fill the lanes of a product's accumulators. Its rows are dealt, two at a time, to four
 * planes that lie far apart, and in each plane one panel follows another. A kernel that walks down the panels thus
 * reads four long sequential streams, which the hardware prefetches a third faster than one. */
#ifndef IOP_KERNELS_PANELS_H
#define IOP_KERNELS_PANELS_H

#include <stdint.h>

#define IOP_PANEL_COLUMNS INT64_C(16)
#define IOP_PANEL_PLANES INT64_C(4)
#define IOP_PANEL_DEPTH (2 * IOP_PANEL_PLANES) /* rows in one round of the planes */
#define IOP_PANEL_STEP (2 * IOP_PANEL_COLUMNS) /* elements that a round adds to each plane */

/* Strides are in elements. */
typedef struct iop_panels {
    void *data;
    int64_t panel_stride;
    int64_t plane_stride;
} iop_panels;

static inline int64_t iop_panel_offset(const iop_panels *panels, int64_t row, int64_t column) {
    return column / IOP_PANEL_COLUMNS * panels->panel_stride + row / 2 % IOP_PANEL_PLANES * panels->plane_stride +
           row / IOP_PANEL_DEPTH * IOP_PANEL_STEP + row % 2 * IOP_PANEL_COLUMNS + column % IOP_PANEL_COLUMNS;
}

/* The layout of a matrix, which takes IOP_PANEL_PLANES * plane_stride elements. */
static inline iop_panels iop_lay_out_panels(void *data, int64_t depth, int64_t columns) {
    const int64_t panel_stride = (depth + IOP_PANEL_DEPTH - 1) / IOP_PANEL_DEPTH * IOP_PANEL_STEP;
    const int64_t plane = (columns + IOP_PANEL_COLUMNS - 1) / IOP_PANEL_COLUMNS * panel_stride;
    /* Planes a power of two apart would compete for the same cache sets. */
    const int64_t stagger = plane >= 16384 ? 9 * IOP_PANEL_STEP : 0;
    return (iop_panels){data, panel_stride, plane + stagger};
}

#endif
