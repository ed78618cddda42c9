/* The packer's functions for quantised weights. */
#ifndef IOP_CPU_QUANTISED_PACKER_H
#define IOP_CPU_QUANTISED_PACKER_H

#include "cpu/driver.h"

/* 0 for a weight that panels cannot hold, or only in over 5% more memory. */
size_t iop_packed_code_bytes(const iop_weight *weight);

/* Packs rows of a piece that lie in one panel, and after the weight's last row the padding. */
void iop_pack_code_rows(const iop_cpu *cpu, const iop_weight *weight, const iop_weight_piece *piece, int64_t matrix,
                        int64_t first_row, int64_t end_row);

void iop_unpack_code_row(const iop_weight *weight, const iop_weight_piece *piece, int64_t matrix, int64_t row);

#endif
