/* templates/integer_products.h for an add_quads whose sums have 32 bits. */
#ifndef IOP_KERNELS_TEMPLATES_VNNI_PRODUCTS_H
#define IOP_KERNELS_TEMPLATES_VNNI_PRODUCTS_H

#define QUADS_REMOVE_OFFSET false

INLINE words start_quads(const iop_narrow_step *step) {
    (void)step;
    return no_words();
}

INLINE vector finish_quads(words sums) {
    return to_floats(sums);
}

#include "templates/integer_products.h"

#endif
