/* The arguments that every operator with a rope in it shares. */
#ifndef IOP_OPS_ROTARY_RULES_H
#define IOP_OPS_ROTARY_RULES_H

#include "ops/validation.h"

iop_status iop_expect_rotary(const iop_validation *v, const iop_tensor *positions, const iop_tensor *table,
                             const int64_t mrope_section[3], int64_t tokens, int64_t head_size);

void iop_normalize_rotary(const iop_tensor *positions, int64_t mrope_section[3]);

iop_status iop_check_positions(const iop_tensor *positions, const iop_tensor *table);

#endif
