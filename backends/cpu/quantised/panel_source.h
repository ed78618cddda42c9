/* Gives a product the panels of a quantised weight: in place if it is packed, else made from the stored rows. */
#ifndef IOP_CPU_QUANTISED_PANEL_SOURCE_H
#define IOP_CPU_QUANTISED_PANEL_SOURCE_H

#include "cpu/quantised/layout.h"

#define IOP_MOST_REPACKED_STEPS IOP_INTEGER_SPAN_STEPS

typedef struct iop_panel_source {
    const iop_cpu *cpu;
    const iop_weight *weight;
    int64_t matrix;
    iop_code_layout layout; /* if it is packed */

    /* The latest panel made. */
    _Alignas(
        64) uint8_t codes[IOP_PANEL_PLANES * (IOP_MOST_REPACKED_STEPS * IOP_QUARTER_DEPTH + 4) * IOP_PANEL_COLUMNS];
    float scales[IOP_MOST_REPACKED_STEPS * IOP_PANEL_COLUMNS];
    uint8_t zeros[IOP_MOST_REPACKED_STEPS * IOP_PANEL_COLUMNS];
} iop_panel_source;

void iop_open_panels(iop_panel_source *source, const iop_cpu *cpu, const iop_weight *weight, int64_t matrix);

/* The panel from `row` and `step`, good until the next is asked for. Of a stored weight, `steps` is at most
 * IOP_MOST_REPACKED_STEPS. */
iop_code_panel iop_panel_at(iop_panel_source *source, int64_t row, int64_t step, int64_t steps);

/* Of a packed weight: the scales and zeros of that panel, which lie apart from its codes. */
void iop_prefetch_scales(const iop_panel_source *source, int64_t row, int64_t step, int64_t steps);

/* The same for the panel that lies this many groups on. */
void iop_prefetch_groups(const iop_code_panel *from, int64_t groups_on, int64_t steps);

#endif
