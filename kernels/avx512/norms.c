#include "avx512/vectors.h"

#include "templates/rms_norm.h"
#include "templates/rope.h"

void iop_uk_rms_norm_avx512(const iop_norm *norm) {
    WITH_FLOAT_TYPE(norm->x.dtype, rms_norm, norm);
}

void iop_uk_rope_avx512(const iop_rotation *rotation) {
    WITH_FLOAT_TYPE(rotation->x.dtype, rope, rotation);
}
