/* Rotating one token's heads, for every operator with a rope in it. */
#ifndef IOP_CPU_ROTARY_H
#define IOP_CPU_ROTARY_H

#include "cpu/driver.h"

typedef struct iop_rotary {
    const iop_tensor *positions; /* may be absent */
    const iop_tensor *table;
    const int64_t *mrope_section;
    int32_t mrope_interleaved;
    int32_t style;
} iop_rotary;

/* The floats of the `buffer` below: none where the table's rows serve as they are. */
int64_t iop_rotary_buffer_size(const iop_rotary *rotary);

/* Fills in all but the heads. A token that is not rotated has no pairs. */
iop_rotation iop_rotation_of(const iop_kernels *k, const iop_rotary *rotary, int64_t token, float *buffer);

#endif
