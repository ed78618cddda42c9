/* Nothing bypasses the caches here, and saying so in a copy spares the compiler half of each template. */
#include "neon/vectors.h"

#include "templates/rms_norm.h"
#include "templates/rope.h"

void iop_uk_rms_norm_neon(const iop_norm *norm) {
    iop_norm cached = *norm;
    cached.bypass_cache = false;
    WITH_FLOAT_TYPE(cached.x.dtype, rms_norm, &cached);
}

void iop_uk_rope_neon(const iop_rotation *rotation) {
    iop_rotation cached = *rotation;
    cached.bypass_cache = false;
    WITH_FLOAT_TYPE(cached.x.dtype, rope, &cached);
}
