/* Offsets past 2^31 elements and 4 GiB, and very long contexts. Pages that nothing touches cost nothing. */
#include <stdlib.h>
#include <sys/mman.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"

#define FAR (INT64_C(5) << 30) /* elements */

static void *sparse(size_t bytes) {
    void *memory = reserve_pages(bytes);
    open_pages(memory, bytes);
    return memory;
}

static void copy_rows(const iop_tensor *to, const iop_tensor *from) {
    for (int64_t row = 0; row < iop_row_count(from); row++)
        memcpy(iop_at(to, iop_row_offset(to, row)), iop_at(from, iop_row_offset(from, row)),
               (size_t)iop_row_length(from) * iop_dtype_size(from->dtype));
}

/* A tensor whose last index of one axis lies FAR from its first. */
typedef struct spread {
    iop_tensor tensor;
    size_t bytes;
} spread;

static spread spread_out(rng *r, const iop_tensor *tensor) {
    const int32_t axis = (int32_t)random_int(r, 0, tensor->rank - 2);
    if (tensor->shape[axis] < 2 || tensor->shape[axis] > 300) return (spread){*tensor, 0};
    iop_tensor far = iop_tensor_nd(NULL, tensor->dtype, tensor->rank, tensor->shape, NULL);
    const int64_t elements = far.shape[0] * far.strides[0];
    far.strides[axis] = iop_ceil_div(FAR, far.shape[axis] - 1);
    const size_t bytes = (size_t)(FAR + 300 + elements) * iop_dtype_size(far.dtype);
    far.data = sparse(bytes);
    copy_rows(&far, tensor);
    return (spread){far, bytes};
}

static bool shares_memory(const test_call *call, int32_t index) {
    FOR_EACH_ARG(other, call->op) {
        const iop_tensor *tensor = call_tensor_at(call, other);
        if (other != index && tensor && tensor->data == call_tensor_at(call, index)->data) return true;
    }
    return false;
}

static void every_argument_can_lie_far_apart(const test_env *env) {
    int spread_count = 0;
    FOR_EACH_SEED(seed, 4) {
        test_call call, want, got;
        random_call(&call, env->op, seed, seed % 2 ? CALL_QUANTIZED : 0);
        call.weights = WEIGHTS_STORED;
        call_result(&call, env->ctx, NULL, &want);
        call_clone(&call, &got);
        test_call far = got;
        spread spreads[64] = {0};
        FOR_EACH_ARG(index, call.op) {
            iop_tensor *tensor = call_tensor_at(&far, index);
            if (!tensor || !tensor->data || tensor->rank < 2 || shares_memory(&got, index)) continue;
            spreads[index] = spread_out(&call.rng, tensor);
            *tensor = spreads[index].tensor;
        }
        EXPECT_OK(iop_operator_run(env->ctx, call.op, &far.args, NULL));
        FOR_EACH_ARG(index, call.op) {
            if (!spreads[index].bytes) continue;
            copy_rows(call_tensor_at(&got, index), &spreads[index].tensor);
            munmap(spreads[index].tensor.data, spreads[index].bytes);
            spread_count++;
        }
        expect_agreement(&call, &want, &got, MATCH_BITS);
        call_free(&got);
        call_free(&want);
        call_free(&call);
    }
    assert_true(spread_count > 0);
}

enum { DEPTH = 4096, BF16_ONE = 0x3f80 };

/* 2^31 + 2^16 values in 4 GiB, all zero but the last row's. Packing takes as much real memory, so it needs effort. */
static void huge_weight_is_read_to_its_end(const test_env *env) {
    const int64_t rows = (1 << 19) + 16;
    const size_t bytes = (size_t)rows * DEPTH * sizeof(uint16_t);
    uint16_t *weight = sparse(bytes);
    (void)madvise(weight, bytes, MADV_HUGEPAGE);
    float *x = zeroed(DEPTH, sizeof *x), *out = zeroed((size_t)rows, sizeof *out);
    fill_floats(x, DEPTH, 2);
    for (int64_t i = 0; i < DEPTH; i++)
        weight[(rows - 1) * DEPTH + i] = BF16_ONE;
    iop_linear_args a = {.struct_size = sizeof a,
                         .x = F32(x, 1, DEPTH),
                         .weight = VIEW(weight, IOP_BF16, rows, DEPTH),
                         .out = F32(out, 1, rows)};
    const iop_weight_part part = {.struct_size = sizeof part, .weight = a.weight};
    const iop_pack_args pack = {.struct_size = sizeof pack, .parts = &part, .part_count = 1};
    for (int packed = 0; packed <= (test_effort() > 1); packed++) {
        if (packed) EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &a.weight));
        fill_floats(out, rows, NAN);
        EXPECT_OK(iop_linear(env->ctx, &a, NULL));
        for (int64_t i = 0; i < rows; i++)
            EXPECT_NEAR(out[i], i == rows - 1 ? 2 * DEPTH : 0, 0);
    }
    iop_weight_release(env->ctx, &a.weight);
    munmap(weight, bytes);
    free(out);
    free(x);
}

static void last_of_many_experts_is_found(const test_env *env) {
    enum { EXPERTS = 9000, SIZE = 512 };
    const int64_t matrix = SIZE * SIZE;
    const size_t bytes = (size_t)(3 * matrix) * EXPERTS * sizeof(uint16_t);
    uint16_t *gate_up = sparse(bytes), *down = gate_up + 2 * matrix * EXPERTS;
    for (int64_t i = 0; i < SIZE; i++) {
        gate_up[2 * matrix * (EXPERTS - 1) + i * (SIZE + 1)] = gate_up[matrix * (2 * EXPERTS - 1) + i * (SIZE + 1)] =
            BF16_ONE;
        down[matrix * (EXPERTS - 1) + i * (SIZE + 1)] = BF16_ONE;
    }
    float x[SIZE], out[SIZE];
    fill_floats(x, SIZE, 2);
    const iop_moe_experts_args a = {.struct_size = sizeof a,
                                    .x = F32(x, 1, SIZE),
                                    .expert_ids = ROWS(1, INDICES(EXPERTS - 1, 0)),
                                    .expert_weights = ROWS(1, FLOATS(1, 1)),
                                    .gate_up = VIEW(gate_up, IOP_BF16, EXPERTS, 2 * SIZE, SIZE),
                                    .down = VIEW(down, IOP_BF16, EXPERTS, SIZE, SIZE),
                                    .out = F32(out, 1, SIZE)};
    EXPECT_OK(iop_moe_experts(env->ctx, &a, NULL));
    for (int i = 0; i < SIZE; i++)
        EXPECT_NEAR(out[i], 4 / (1 + exp(-2)), 1e-4);
    munmap(gate_up, bytes);
}

/* The values have a mean, so that their sum grows and could lose its small terms. */
static void attention_spans_a_million_tokens(const test_env *env) {
    enum { BLOCK = 16, BLOCKS = 65600, HEAD = 8, QUERIES = 2 };
    test_call call;
    call_init(&call, "attention", 1);
    call.tolerance = dtype_tolerance(IOP_F32);
    iop_attention_args *a = &call.args.attention;
    a->q = bell_tensor(&call, IOP_F32, SHAPE(QUERIES, 1, HEAD), 1);
    a->k_cache = a->v_cache = uniform_tensor(&call, IOP_BF16, SHAPE(BLOCKS, BLOCK, 1, HEAD), -1, 2);
    a->block_table = integer_tensor(&call, IOP_I32, SHAPE(1, BLOCKS), 0, BLOCKS - 1);
    a->kv_lens = index_list(&call, (int64_t[]){BLOCKS * BLOCK - 3}, 1);
    a->q_starts = index_list(&call, (int64_t[]){0, QUERIES}, 2);
    a->out = blank_tensor(&call, IOP_F32, SHAPE(QUERIES, 1, HEAD));
    a->lse = blank_tensor(&call, IOP_F32, SHAPE(QUERIES, 1));
    a->causal = 1;
    EXPECT_OK(compare_with_reference(&call, env->reference, env->ctx, MATCH_TOLERANCE));
    call_free(&call);
}

static void rope_is_exact_at_position_ten_million(const test_env *env) {
    const int32_t position = 10000000;
    const iop_rope_config config = {
        .struct_size = sizeof config, .json = "{\"rope_theta\": 3}", .head_size = 4, .max_positions = position + 1};
    iop_rope_table table = {.struct_size = sizeof table};
    EXPECT_OK(iop_rope_table_create(env->ctx, &config, &table));
    float q[] = {1, 1, 0, 0};
    const iop_rope_args a = {.struct_size = sizeof a,
                             .q = F32(q, 1, 1, 4),
                             .positions = INDICES(position),
                             .cos_sin_table = table.cos_sin_table};
    EXPECT_OK(iop_rope(env->ctx, &a, NULL));
    const double angles[] = {position, position / sqrt(3)};
    for (int i = 0; i < 2; i++) {
        EXPECT_NEAR(q[i], cos(angles[i]), 1e-6);
        EXPECT_NEAR(q[2 + i], sin(angles[i]), 1e-6);
    }
    iop_rope_table_release(env->ctx, &table);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(every_argument_can_lie_far_apart, ON_HOSTS, all_operators);
    ADD_TEST(huge_weight_is_read_to_its_end, ON_DEFAULT);
    ADD_TEST(last_of_many_experts_is_found, ON_HOSTS);
    ADD_TEST(attention_spans_a_million_tokens, ON_DEFAULT);
    ADD_TEST(rope_is_exact_at_position_ten_million, ON_DEFAULT);
    return suite_run(argc, argv);
}
