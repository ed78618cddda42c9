/* The built-in ways of scaling rope's frequencies. */
#ifndef IOP_ROTARY_SCALING_H
#define IOP_ROTARY_SCALING_H

#include "kinds.h"

typedef struct iop_rope_problem {
    const iop_rope_settings *settings;
    const char *kind; /* as the config spells it */
    int64_t max_positions;
    double theta;
    double partial_rotary_factor;
} iop_rope_problem;

/* Finds the plain frequencies in `spectrum`, and both of its factors at 1. */
typedef iop_status iop_rope_scaling_fn(const iop_rope_problem *problem, iop_rope_spectrum *spectrum);

iop_rope_scaling_fn iop_rope_scale_linear, iop_rope_scale_dynamic, iop_rope_scale_llama3, iop_rope_scale_yarn,
    iop_rope_scale_longrope, iop_rope_scale_proportional;

void iop_rope_plain_frequencies(double theta, iop_rope_spectrum *spectrum);

#endif
