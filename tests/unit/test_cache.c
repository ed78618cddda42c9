/* rope and the cache's operators on inputs whose results can be worked out by hand. */
#include <sys/mman.h>

#include "support/literals.h"

static void last_block_of_a_huge_cache_works(const test_env *env) {
    enum { BLOCKS = 64000, BLOCK_SIZE = 16, HEADS = 32, SIZE = 128, ROW = HEADS * SIZE };
    static float row[ROW], out[ROW];
    const size_t block_bytes = BLOCK_SIZE * ROW * sizeof(uint16_t), bytes = BLOCKS * block_bytes;
    iop_tensor caches[2];
    for (int i = 0; i < 2; i++) {
        caches[i] = VIEW(reserve_pages(bytes), IOP_F16, BLOCKS, BLOCK_SIZE, HEADS, SIZE);
        open_pages((char *)caches[i].data + bytes - block_bytes, block_bytes);
    }
    for (int i = 0; i < ROW; i++)
        row[i] = (float)(i % 1000);
    const iop_tensor rows = F32(row, 1, HEADS, SIZE), result = F32(out, 1, HEADS, SIZE);
    const iop_tensor first_slot = INDICES((BLOCKS - 1) * BLOCK_SIZE), last_slot = INDICES(BLOCKS * BLOCK_SIZE - 1);

    const iop_kv_write_args write = {.struct_size = sizeof write,
                                     .k = rows,
                                     .v = rows,
                                     .slots = last_slot,
                                     .k_cache = caches[0],
                                     .v_cache = caches[1]};
    const iop_cache_gather_args gather = {
        .struct_size = sizeof gather, .cache = caches[0], .slots = last_slot, .out = result};
    EXPECT_OK(iop_kv_write(env->ctx, &write, NULL));
    EXPECT_OK(iop_cache_gather(env->ctx, &gather, NULL));
    assert_memory_equal(out, row, sizeof row);

    const iop_cache_copy_args copy = {
        .struct_size = sizeof copy, .cache = caches[1], .src_slots = last_slot, .dst_slots = first_slot};
    const iop_attention_args attend = {.struct_size = sizeof attend,
                                       .q = rows,
                                       .q_starts = INDICES(0, 1),
                                       .k_cache = caches[0],
                                       .v_cache = caches[1],
                                       .block_table = ROWS(1, INDICES(BLOCKS - 1)),
                                       .kv_lens = INDICES(1),
                                       .out = result};
    memset(out, 0, sizeof out);
    EXPECT_OK(iop_cache_copy(env->ctx, &copy, NULL));
    EXPECT_OK(iop_attention(env->ctx, &attend, NULL));
    assert_memory_equal(out, row, sizeof row);
    munmap(caches[0].data, bytes);
    munmap(caches[1].data, bytes);
}

static void keys_and_values_can_share_blocks(const test_env *env) {
    float pool[2][2][2] = {0}; /* [block, k or v, row] */
    const iop_tensor both = F32(pool, 2, 2, 2, 1, 1);
    const iop_kv_write_args a = {.struct_size = sizeof a,
                                 .k = F32(((float[]){1, 2, 3}), 3, 1, 1),
                                 .v = F32(((float[]){4, 5, 6}), 3, 1, 1),
                                 .slots = INDICES(3, -1, 0),
                                 .k_cache = iop_tensor_select(both, 1, 0),
                                 .v_cache = iop_tensor_select(both, 1, 1)};
    EXPECT_OK(iop_kv_write(env->ctx, &a, NULL));
    assert_memory_equal(pool, ((float[]){3, 0, 6, 0, 0, 1, 0, 4}), sizeof pool);
}

static void narrow_caches_divide_by_their_scale(const test_env *env) {
    uint8_t keys[2][3] = {0};
    int8_t values[2][3] = {{9, 9, 9}, {9, 9, 9}};
    float row_scales[2] = {0};
    const iop_kv_write_args a = {.struct_size = sizeof a,
                                 .k = F32(((float[]){3, 1000, -1000, 0, NAN, 2}), 2, 1, 3),
                                 .v = F32(((float[]){NAN, -254, 5, 0, 0, 0}), 2, 1, 3),
                                 .slots = INDICES(0, 1),
                                 .k_cache = VIEW(keys, IOP_FP8_E4M3, 1, 2, 1, 3),
                                 .v_cache = VIEW(values, IOP_I8, 1, 2, 1, 3),
                                 .k_scale = FLOATS(2),
                                 .v_scale = F32(row_scales, 1, 2, 1)};
    EXPECT_OK(iop_kv_write(env->ctx, &a, NULL));
    keys[1][1] &= 0x7f; /* NaN may have either sign */
    assert_memory_equal(keys, ((uint8_t[]){0x3c, 0x7e, 0xfe, 0x00, 0x7f, 0x38}), sizeof keys);
    assert_memory_equal(values, ((int8_t[]){0, -127, 2, 0, 0, 0}), sizeof values);
    assert_true(row_scales[0] == 2 && row_scales[1] == 1);
}

static void scale_too_small_for_its_type_becomes_one(const test_env *env) {
    int8_t codes[2] = {9, 9};
    uint16_t scales[2] = {0};
    const iop_tensor tiny = F32(&(float){1e-7f}, 1, 1, 1);
    const iop_kv_write_args a = {.struct_size = sizeof a,
                                 .k = tiny,
                                 .v = tiny,
                                 .slots = INDICES(0),
                                 .k_cache = VIEW(&codes[0], IOP_I8, 1, 1, 1, 1),
                                 .v_cache = VIEW(&codes[1], IOP_I8, 1, 1, 1, 1),
                                 .k_scale = VIEW(&scales[0], IOP_F16, 1, 1, 1),
                                 .v_scale = VIEW(&scales[1], IOP_BF16, 1, 1, 1)};
    EXPECT_OK(iop_kv_write(env->ctx, &a, NULL));
    assert_true(iop_f16_to_f32(scales[0]) == 1 && codes[0] == 0);
    EXPECT_NEAR(codes[1] * iop_bf16_to_f32(scales[1]), 1e-7, 1e-9);
}

static void copy_reads_before_it_writes(const test_env *env) {
    int8_t cache[] = {10, 11, 12, 13};
    float scales[] = {1, 2, 3, 4};
    const iop_cache_copy_args a = {.struct_size = sizeof a,
                                   .cache = VIEW(cache, IOP_I8, 2, 2, 1, 1),
                                   .cache_scale = F32(scales, 2, 2, 1),
                                   .src_slots = INDICES(0, 1, 2, -1),
                                   .dst_slots = INDICES(1, 2, 0, 3)};
    EXPECT_OK(iop_cache_copy(env->ctx, &a, NULL));
    assert_memory_equal(cache, ((int8_t[]){12, 10, 11, 13}), sizeof cache);
    assert_memory_equal(scales, ((float[]){3, 1, 2, 4}), sizeof scales);
}

/* The first layer has written two tokens. Its cache is read-only while the second layer runs. */
static void sharing_layer_only_reads(const test_env *env) {
    float *cache = reserve_pages(page_size()), q[2] = {0}, out[2] = {0};
    open_pages(cache, page_size());
    iop_norm_rope_cache_args a = {.struct_size = sizeof a,
                                  .qkv = ROWS(2, FLOATS(0, 1, 10, 0, 1, 20)),
                                  .slots = INDICES(0, 1),
                                  .k_cache = F32(cache, 1, 2, 1, 1),
                                  .v_cache = F32(cache + 2, 1, 2, 1, 1),
                                  .q = F32(q, 2, 1, 1),
                                  .q_heads = 1};
    EXPECT_OK(iop_norm_rope_cache(env->ctx, &a, NULL));
    assert_int_equal(mprotect(cache, page_size(), PROT_READ), 0);
    const iop_attention_args attend = {.struct_size = sizeof attend,
                                       .q = a.q,
                                       .q_starts = INDICES(0, 2),
                                       .k_cache = a.k_cache,
                                       .v_cache = a.v_cache,
                                       .block_table = ROWS(1, INDICES(0)),
                                       .kv_lens = INDICES(2),
                                       .out = F32(out, 2, 1, 1),
                                       .causal = 1};
    a.qkv = ROWS(2, FLOATS(3, 4));
    a.k_cache = a.v_cache = a.slots = (iop_tensor){0};
    EXPECT_OK(iop_norm_rope_cache(env->ctx, &a, NULL));
    EXPECT_OK(iop_attention(env->ctx, &attend, NULL));
    assert_true(q[0] == 3 && q[1] == 4);
    EXPECT_NEAR(out[0], 10, 1e-5);
    EXPECT_NEAR(out[1], 15, 1e-5);
    munmap(cache, page_size());
}

static void styles_pair_their_own_lanes(const test_env *env) {
    static const float turned[2][5] = {{-3, -4, 1, 2, 5}, {-2, 1, -4, 3, 5}};
    for (int32_t style = IOP_ROPE_HALF; style <= IOP_ROPE_INTERLEAVED; style++) {
        float q[2][5] = {{1, 2, 3, 4, 5}, {1, 2, 3, 4, 5}};
        const iop_rope_args a = {.struct_size = sizeof a,
                                 .q = F32(q, 2, 1, 5),
                                 .positions = INDICES(0, -1),
                                 .cos_sin_table = ROWS(1, FLOATS(0, 0, 1, 1)),
                                 .style = style};
        EXPECT_OK(iop_rope(env->ctx, &a, NULL));
        assert_memory_equal(q[0], turned[style], sizeof q[0]);
        assert_memory_equal(q[1], ((float[]){1, 2, 3, 4, 5}), sizeof q[1]);
    }
}

/* Each row of the table scales by its number, so the result spells out which row of positions each pair took. The
 * table ends at a guard page. */
static void expect_axes(const test_env *env, const char *axes, int32_t interleaved) {
    enum { HEAD_SIZE = 256 };
    const int64_t pairs = (int64_t)strlen(axes);
    guarded memory = guarded_alloc((size_t)(3 * 2 * pairs) * sizeof(float), GUARD_AFTER);
    float *table = (float *)memory.bytes, q[HEAD_SIZE];
    for (int64_t half = 0; half < 6; half++)
        fill_floats(table + half * pairs, pairs, half % 2 ? 0 : (float)half / 2);
    fill_floats(q, HEAD_SIZE, 1);
    iop_rope_args a = {.struct_size = sizeof a,
                       .q = F32(q, 1, 1, HEAD_SIZE),
                       .positions = ROWS(3, INDICES(2, 1, 0)),
                       .cos_sin_table = F32(table, 3, 2 * pairs),
                       .mrope_interleaved = interleaved};
    for (int64_t i = 0; i < pairs; i++)
        a.mrope_section[axes[i] == 'T' ? 0 : axes[i] == 'H' ? 1 : 2]++;
    EXPECT_OK(iop_rope(env->ctx, &a, NULL));
    for (int64_t i = 0; i < HEAD_SIZE; i++)
        assert_int_equal("WHT"[(int)q[i]], i < 2 * pairs ? axes[i % pairs] : 'H');
    guarded_free(&memory);
}

static void mrope_sections_choose_the_axes(const test_env *env) {
    expect_axes(env, "TTTTHHWW", 0);
    expect_axes(env, "THWTHWTT", 1);
    expect_axes(env, "THWTHWTHWTHWTHWTHWTHWTHWTHWTHWTH", 1);
}

int main(int argc, char **argv) {
    ADD_TEST(last_block_of_a_huge_cache_works, ON_HOSTS);
    ADD_TEST(keys_and_values_can_share_blocks, ON_HOSTS);
    ADD_TEST(narrow_caches_divide_by_their_scale, ON_HOSTS);
    ADD_TEST(scale_too_small_for_its_type_becomes_one, ON_HOSTS);
    ADD_TEST(copy_reads_before_it_writes, ON_HOSTS);
    ADD_TEST(sharing_layer_only_reads, ON_HOSTS);
    ADD_TEST(styles_pair_their_own_lanes, ON_HOSTS);
    ADD_TEST(mrope_sections_choose_the_axes, ON_HOSTS);
    return suite_run(argc, argv);
}
