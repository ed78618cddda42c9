/* iop_gemm with rows that are int8 already, against sums in 64 bits. */
#include <stdlib.h>

#include "cpu/gemm.h"
#include "isa.h"
#include "support/literals.h"

#define OUTPUTS 48

typedef struct problem {
    int64_t rows;
    int64_t depth;
    int8_t *x;
    int8_t *weight;
    float scales[OUTPUTS];
    int32_t bias[OUTPUTS];
} problem;

static iop_gemm_scratch take_memory(const iop_cpu *cpu, const problem *p, iop_arena *arena, void **converted) {
    *converted = iop_take(arena, p->rows * iop_operand_row_bytes(cpu, p->depth), 1);
    return iop_take_gemm_scratch(cpu, arena, p->rows, p->depth);
}

static void check_block(const test_env *env, const problem *p, iop_gemm_block *block) {
    iop_isa_choice isa;
    EXPECT_OK(iop_choose_isa(iop_this_machine(), env->isa, &isa));
    iop_cpu cpu = {.batch_invariant = block->sum_bias != NULL}; /* which takes even few rows to an engine */
    iop_kernels_init(&cpu.kernels, isa.features);
    iop_quantised_kernels_init(&cpu.quantised, isa.features);
    iop_arena arena = {0};
    void *converted;
    take_memory(&cpu, p, &arena, &converted);
    guarded memory = guarded_alloc((size_t)arena.used, GUARD_AFTER);
    arena = (iop_arena){(char *)memory.bytes, 0};
    const iop_gemm_scratch scratch = take_memory(&cpu, p, &arena, &converted);
    block->method = iop_gemm_method_for(&cpu, block->weight, (iop_gemm_input){.dtype = IOP_I8}, p->rows);
    const iop_operand operand = iop_operand_for(&cpu, block->method, converted, p->rows, p->depth);
    for (int64_t row = 0; operand.engine && row < p->rows; row++)
        iop_convert_row(&operand, row, IOP_I8, block->x[row]);
    block->operand = &operand;
    iop_gemm(&cpu, block, &scratch);
    block->operand = NULL;
    for (int64_t row = 0; row < p->rows; row++) {
        for (int64_t i = 0, n = block->first_column; i < block->columns; i++, n++) {
            int64_t sum = block->sum_bias ? p->bias[n] : 0;
            for (int64_t k = 0; k < p->depth; k++)
                sum += p->x[row * p->depth + k] * p->weight[n * p->depth + k];
            EXPECT_NEAR(scratch.sums[row * IOP_GEMM_SUM_STRIDE + i], (float)((double)sum * p->scales[n]), 0);
        }
    }
    guarded_free(&memory);
}

static void check_and_free(const test_env *env, problem *p, int64_t first_column, int64_t columns) {
    const void *rows[IOP_GEMM_MAX_ROWS];
    for (int64_t row = 0; row < p->rows; row++)
        rows[row] = p->x + row * p->depth;
    const iop_weight_part part = {.struct_size = sizeof part,
                                  .weight = VIEW(p->weight, IOP_I8, OUTPUTS, p->depth),
                                  .scale = F32(p->scales, OUTPUTS, 1)};
    for (int32_t borrow = 0; borrow <= 1; borrow++) {
        const iop_pack_args pack = {.struct_size = sizeof pack,
                                    .parts = &part,
                                    .part_count = 1,
                                    .scale_block = {1, p->depth},
                                    .format = IOP_FORMAT_INT8,
                                    .borrow = borrow};
        iop_tensor handle;
        EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &handle));
        iop_gemm_block block = {.x = rows,
                                .x_dtype = IOP_I8,
                                .rows = p->rows,
                                .weight = iop_weight_of(&handle),
                                .first_column = first_column,
                                .columns = columns};
        check_block(env, p, &block);
        block.sum_bias = p->bias;
        check_block(env, p, &block);
        iop_weight_release(env->ctx, &handle);
    }
    free(p->x);
    free(p->weight);
}

static problem start_problem(int64_t rows, int64_t depth) {
    return (problem){.rows = rows,
                     .depth = depth,
                     .x = zeroed((size_t)(rows * depth), 1),
                     .weight = zeroed((size_t)(OUTPUTS * depth), 1)};
}

static void random_sums_are_exact(const test_env *env) {
    FOR_EACH_SEED(seed, 20) {
        rng r = {seed};
        const int64_t rows = random_size(&r, IOP_GEMM_MAX_ROWS), first_column = 16 * random_int(&r, 0, 2);
        problem p = start_problem(rows, random_size(&r, 3000));
        const int64_t rarity = RANDOM_CHOICE(&r, 1, 10, 100); /* of large values, which some kernels take apart */
        for (int64_t i = 0; i < p.rows * p.depth; i++)
            p.x[i] = (int8_t)(one_in(&r, rarity) ? random_int(&r, -128, 127) : random_int(&r, -64, 64));
        for (int64_t i = 0; i < OUTPUTS * p.depth; i++)
            p.weight[i] = (int8_t)random_int(&r, -128, 127);
        for (int n = 0; n < OUTPUTS; n++) {
            p.scales[n] = random_bell(&r);
            p.bias[n] = (int32_t)random_int(&r, -100000, 100000);
        }
        check_and_free(env, &p, first_column, random_int(&r, 1, OUTPUTS - first_column));
    }
}

/* The most negative bias brings the sums back to where a float shows every unit. */
static void check_largest_sums(const test_env *env, int64_t depth) {
    problem p = start_problem(2, depth);
    memset(p.x, -128, (size_t)(p.rows * p.depth));
    memset(p.weight, -128, (size_t)(OUTPUTS * p.depth));
    for (int n = 0; n < OUTPUTS; n++) {
        p.scales[n] = 1;
        p.bias[n] = n % 2 ? INT32_MAX : INT32_MIN + n + 1;
    }
    check_and_free(env, &p, 0, OUTPUTS);
}

/* They reach 2^31 at the second depth. */
static void sums_beyond_32_bits_are_exact(const test_env *env) {
    for (int64_t depth = 131071; depth <= 131073; depth++)
        check_largest_sums(env, depth);
}

int main(int argc, char **argv) {
    ADD_TEST(random_sums_are_exact, ON_CPU_LEVELS);
    ADD_TEST(sums_beyond_32_bits_are_exact, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
