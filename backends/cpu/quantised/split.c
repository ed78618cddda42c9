#include "cpu/quantised/split.h"

#define LEAST_GROUP_STEPS 8  /* a shorter group's scale leaves too many values large */
#define LARGE_PAIRS_A_STEP 1 /* beyond this on average, the wide kernels are faster */
#define LEEWAY_PAIRS 48

bool iop_split_x(const iop_cpu *cpu, const iop_gemm_block *block, int64_t first_row, int64_t first_step,
                 const iop_code_product *product, void *a) {
    const iop_code_product *p = product;
    if (!cpu->quantised.split_span || p->b.group_steps < LEAST_GROUP_STEPS) return false;
    int64_t allowed = LEEWAY_PAIRS;
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);) {
        const int64_t first = (first_step + span.first) * IOP_STEP_DEPTH, steps = span.end - span.first;
        const int64_t n = iop_min(steps * IOP_STEP_DEPTH, block->weight->columns - first);
        for (int64_t row = 0; row < p->rows; row++) {
            iop_prefetch_x(block, first_row + row, first, n);
            const int64_t large = cpu->quantised.split_span(
                block->x_dtype, n, (const char *)block->x[first_row + row] + first * iop_element_bytes(block->x_dtype),
                p->b.plane_bytes, (iop_wide_step *)((char *)a + row * p->a_bytes) + span.first);
            allowed += LARGE_PAIRS_A_STEP * steps - large;
            if (large < 0 || allowed < 0) return false;
        }
    }
    return true;
}
