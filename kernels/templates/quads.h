/* VNNI multiplies unsigned bytes by signed ones. So a product of quads adds 128 to b as it loads it, and afterwards
 * takes 128 times the sum of each row of a out again. Needs what integer_products.h does, and sum_of_words. */
#ifndef IOP_KERNELS_TEMPLATES_QUADS_H
#define IOP_KERNELS_TEMPLATES_QUADS_H

static const int32_t sign_bits = (int32_t)0x80808080U;

/* Sums may wrap on the way, so this is unsigned. */
INLINE uint32_t excess_of(const iop_word_product *p, int64_t row) {
    const char *a = (const char *)p->a + row * p->a_bytes;
    words sums = no_words();
    for (int64_t i = 0; i < p->steps * IOP_LINE_BYTES; i += sizeof(words))
        sums = add_quads(sums, splat_word(&sign_bits), load_words(a + i));
    return (uint32_t)sum_of_words(sums);
}

/* Takes `columns` of a row's sums, from `first`, to c. */
INLINE void finish_row(const iop_word_product *p, int64_t row, int64_t first, int64_t columns, const int32_t *sums,
                       uint32_t excess) {
    const uint32_t negated = -excess;
    const words correction = splat_word(&negated);
    float *c = (float *)p->c + row * p->c_stride + first;
    const float row_scale = p->a_scales ? *(const float *)((const char *)p->a_scales + row * p->a_bytes) : 0;
    for (int64_t i = 0; i < columns; i += LANES) {
        words sum = add_words(load_words(sums + i), correction);
        if (p->a_scales) {
            const vector scaled = to_floats(sum) * load_vector(p->b_scales + first + i);
            store_vector(c + i, fused(scaled, splat(row_scale), p->accumulate ? load_vector(c + i) : splat(0)));
        } else {
            if (p->accumulate) sum = add_words(sum, load_words(c + i));
            memcpy(c + i, &sum, sizeof sum);
        }
    }
}

#endif
