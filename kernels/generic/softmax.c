#include <math.h>

#include "generic/generic.h"

void iop_uk_mask_scores_generic(int64_t rows, float *scores, const uint64_t *masks, float *largest) {
    for (int64_t row = 0; row < rows; row++, scores += IOP_KEY_TILE) {
        largest[row] = -INFINITY;
        for (int key = 0; key < IOP_KEY_TILE; key++) {
            if (!(masks[row] >> key & 1)) scores[key] = -INFINITY;
            if (scores[key] > largest[row]) largest[row] = scores[key];
        }
    }
}

void iop_uk_exponentiate_generic(int64_t rows, float *scores, const float *shifts, float *sums) {
    for (int64_t row = 0; row < rows; row++, scores += IOP_KEY_TILE) {
        sums[row] = 0;
        for (int key = 0; key < IOP_KEY_TILE; key++) {
            scores[key] = exp2f(scores[key] - shifts[row]);
            sums[row] += scores[key];
        }
    }
}
