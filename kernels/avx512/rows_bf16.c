/* The kernels that write rows of bf16, with the instruction for it. */
#define ROUND_TO_BF16_IN_HARDWARE
#include "avx512/vectors.h"

#include "templates/rms_norm.h"
#include "templates/rope.h"

#define SUBNORMAL_CLASS 0x20

/* Narrowing is exact, so subnormals go the long way. */
INLINE void narrow_step(const float *from, uint16_t *to, int64_t i, int64_t n) {
    const twin x = load_some(IOP_F32, from + i, n);
    if (_kortestz_mask16_u8(_mm512_fpclass_ps_mask(x.low, SUBNORMAL_CLASS),
                            _mm512_fpclass_ps_mask(x.high, SUBNORMAL_CLASS)))
        store_some(IOP_BF16, to + i, x, n);
    else
        iop_uk_narrow_avx512(IOP_BF16, n, from + i, to + i);
}

void iop_uk_narrow_avx512_bf16(int32_t dtype, int64_t n, const float *from, void *to) {
    if (dtype == IOP_BF16)
        IN_TWINS(n, narrow_step, from, to);
    else
        iop_uk_narrow_avx512(dtype, n, from, to);
}

void iop_uk_rms_norm_avx512_bf16(const iop_norm *norm) {
    if (norm->x.dtype == IOP_BF16)
        rms_norm(IOP_BF16, norm);
    else
        iop_uk_rms_norm_avx512(norm);
}

void iop_uk_rope_avx512_bf16(const iop_rotation *rotation) {
    if (rotation->x.dtype == IOP_BF16)
        rope(IOP_BF16, rotation);
    else
        iop_uk_rope_avx512(rotation);
}
