/* The kinds of rope: from settings to frequencies. docs/rope.md has the formulas. */
#ifndef IOP_ROTARY_KINDS_H
#define IOP_ROTARY_KINDS_H

#include "settings.h"

typedef struct iop_rope_spectrum {
    int64_t pairs;       /* R / 2 */
    double *frequencies; /* [pairs] */
    double amplitude;
    double attention_scale_factor;
} iop_rope_spectrum;

/* Runs the context's own kind of the name that the settings give, or else the built-in one. The caller frees
 * spectrum->frequencies, after a failure too. */
iop_status iop_rope_compute_spectrum(const iop_context *ctx, const iop_rope_settings *settings, int64_t head_size,
                                     int64_t max_positions, iop_rope_spectrum *spectrum);

#endif
