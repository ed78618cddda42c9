/* The communicator's kernels. */
#ifndef IOP_KERNELS_SUMS_H
#define IOP_KERNELS_SUMS_H

#include <stdint.h>

/* out[i] = (parts[0][i] + parts[1][i]) + ... in f32, rounded once to `dtype`, for 0 <= i < n.
 * Requires: f32, f16 or bf16; n >= 0; count >= 1; alignment to an element only.
 * Memory:   touches n elements of each, and no other byte. `out` may equal any of the parts.
 * Bits:     the same on every instruction set, since ranks may differ in theirs. So every NaN becomes IOP_SUM_NAN. */
typedef void iop_sum_fn(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out);

#define IOP_SUM_NAN 0x7fc00000

iop_sum_fn iop_uk_sum_generic, iop_uk_sum_avx2, iop_uk_sum_avx512, iop_uk_sum_neon;

/* memcpy to memory aligned to 64 bytes, past the caches. A later release store publishes it like any other write. */
typedef void iop_stream_fn(void *to, const void *from, int64_t bytes);

iop_stream_fn iop_uk_stream_avx2;

/* `features` are those of an iop_isa_choice. The second gives NULL where there is no such kernel. */
iop_sum_fn *iop_choose_sum(uint32_t features);
iop_stream_fn *iop_choose_stream(uint32_t features);

#endif
