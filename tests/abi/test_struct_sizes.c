/* Older and newer versions of the structs that are not an operator's arguments, which test_structs.c covers. */
#include "support/literals.h"

typedef iop_status user_fn(iop_context *ctx, void *versioned);

/* The struct ends at a guard page, unless that would misalign it. */
static iop_status use_as(iop_context *ctx, user_fn *use, const void *ours, size_t size, bool dirty_tail) {
    size_t known;
    memcpy(&known, ours, sizeof known);
    guarded theirs = guarded_alloc(size, size % sizeof size ? GUARD_BEFORE : GUARD_AFTER);
    memcpy(memset(theirs.bytes, 0, size), ours, size < known ? size : known);
    memcpy(theirs.bytes, &size, sizeof size);
    if (dirty_tail) theirs.bytes[size - 1] = 1;
    const iop_status status = use(ctx, theirs.bytes);
    assert_memory_equal(theirs.bytes, &size, sizeof size);
    guarded_free(&theirs);
    return status;
}

/* Every size works from `oldest`, past which the struct is zero or is only written. */
static void try_sizes(const test_env *env, user_fn *use, const void *ours, size_t oldest, bool is_input) {
    const size_t newer = *(const size_t *)ours + 24;
    for (size_t size = oldest; size <= newer; size += size + 64 < newer ? 64 : 8)
        EXPECT_OK(use_as(env->ctx, use, ours, size, false));
    if (is_input) EXPECT_REFUSED(use_as(env->ctx, use, ours, newer, true), IOP_ERR_UNSUPPORTED, "struct_size");
    EXPECT_REFUSED(use_as(env->ctx, use, ours, oldest + 4, false), IOP_ERR_INVALID, "struct_size");
}

#define TRY(use, is_input, type, first_unused, ...)                                                                    \
    try_sizes(env, use, &(type){.struct_size = sizeof(type), __VA_ARGS__}, offsetof(type, first_unused), is_input)

static iop_status create_context(iop_context *ctx, void *options) {
    const iop_status status = iop_context_create(options, &ctx);
    iop_context_destroy(ctx);
    return status;
}

static iop_status run_with(iop_context *ctx, void *exec) {
    float out = 0;
    const iop_scale_add_args a = {.struct_size = sizeof a, .a = FLOATS(3), .out = F32(&out, 1)};
    const iop_status status = iop_scale_add(ctx, &a, exec);
    assert_true(out == (status == IOP_OK ? 3 : 0));
    return status;
}

static void run_in_order(void *user, int64_t tasks, iop_task_fn *run, void *job) {
    (void)user;
    for (int64_t task = 0; task < tasks; task++)
        run(job, task, 0);
}

static iop_status run_on_pool(iop_context *ctx, void *pool) {
    return run_with(ctx, &(iop_exec){.struct_size = sizeof(iop_exec), .pool = pool});
}

static iop_status describe_context(iop_context *ctx, void *info) {
    const iop_status status = iop_context_get_info(ctx, info);
    if (status == IOP_OK) assert_string_equal(((iop_context_info *)info)->backend, "cpu");
    return status;
}

static iop_status describe_host(iop_context *ctx, void *info) {
    (void)ctx;
    return iop_host_get_info(info);
}

static void contexts(const test_env *env) {
    TRY(create_context, true, iop_context_options, isa, .backend = "reference");
    TRY(run_with, true, iop_exec, stream, .stream = NULL);
    TRY(describe_context, false, iop_context_info, isa, .isa = NULL);
    TRY(describe_host, false, iop_host_info, cpu_name, .cores = 0);
    try_sizes(env, run_on_pool, &(iop_thread_pool){sizeof(iop_thread_pool), run_in_order, NULL, 1},
              sizeof(iop_thread_pool), true);
}

static iop_status pack(iop_context *ctx, void *args) {
    iop_tensor handle = {0};
    const iop_status status = iop_pack(ctx, args, NULL, &handle);
    assert_int_equal(handle.shape[1], status == IOP_OK ? 2 : 0);
    iop_weight_release(ctx, &handle);
    return status;
}

static iop_status pack_part(iop_context *ctx, void *part) {
    return pack(ctx, &(iop_pack_args){.struct_size = sizeof(iop_pack_args), .parts = part, .part_count = 1});
}

static iop_status quantize(iop_context *ctx, void *args) {
    return iop_quantize(ctx, args, NULL);
}

static iop_status dequantize(iop_context *ctx, void *args) {
    return iop_dequantize(ctx, args, NULL);
}

static iop_status import(iop_context *ctx, void *args) {
    return iop_import_int4(ctx, args, NULL);
}

static void weights(const test_env *env) {
    const iop_weight_part part = {.struct_size = sizeof part, .weight = ROWS(1, FLOATS(1, 2))};
    const iop_tensor values = ROWS(1, FLOATS(3, 4));
    TRY(pack, true, iop_pack_args, stack, .parts = &part, .part_count = 1);
    TRY(pack_part, true, iop_weight_part, scale, .weight = part.weight);
    TRY(quantize, true, iop_quantize_args, scale_block, .values = values, .part = &part);
    TRY(dequantize, true, iop_dequantize_args, scale_block, .part = &part, .out = values);
    const iop_weight_part nibbles = {.struct_size = sizeof nibbles,
                                     .weight = ROWS(1, LIST(uint8_t, IOP_U8, 0, 0, 0, 0)),
                                     .scale = ROWS(1, FLOATS(0))};
    TRY(import, true, iop_import_int4_args, layout, .codes = ROWS(1, INDICES(0)), .scales = ROWS(1, FLOATS(1)),
        .part = &nibbles, .group_size = 8);
}

static iop_status create_table(iop_context *ctx, const iop_rope_config *config, iop_rope_table *table) {
    const iop_status status = iop_rope_table_create(ctx, config, table);
    if (status == IOP_OK) assert_int_equal(table->cos_sin_table.shape[0], 3);
    iop_rope_table_release(ctx, table);
    return status;
}

static const iop_rope_config config = {
    .struct_size = sizeof config, .json = "{\"max_position_embeddings\": 3}", .head_size = 2};

static iop_status read_config(iop_context *ctx, void *theirs) {
    return create_table(ctx, theirs, &(iop_rope_table){.struct_size = sizeof(iop_rope_table)});
}

static iop_status fill_table(iop_context *ctx, void *table) {
    return create_table(ctx, &config, table);
}

static void rotary_tables(const test_env *env) {
    try_sizes(env, read_config, &config, offsetof(iop_rope_config, max_positions), true);
    TRY(fill_table, false, iop_rope_table, mrope_section, .amplitude = 0);
}

static char name[IOP_COMM_NAME_SIZE];
static iop_comm *comm;

static iop_status create_comm(iop_context *ctx, void *options) {
    iop_comm_destroy(comm);
    comm = NULL;
    return iop_comm_create(ctx, options, &comm);
}

static iop_status describe_comm(iop_context *ctx, void *info) {
    (void)ctx;
    return iop_comm_get_info(comm, info);
}

static iop_status plan(iop_context *ctx, void *options) {
    (void)ctx;
    return iop_placement_plan(options, &(iop_placement){.struct_size = sizeof(iop_placement)});
}

#define COLLECTIVE(name)                                                                                               \
    static iop_status name(iop_context *ctx, void *args) {                                                             \
        (void)ctx;                                                                                                     \
        return iop_comm_##name(comm, args, NULL);                                                                      \
    }
COLLECTIVE(all_gather)
COLLECTIVE(all_to_all)
COLLECTIVE(reduce_scatter)
COLLECTIVE(broadcast)

static void communicators(const test_env *env) {
    EXPECT_OK(iop_comm_unique_name(name));
    const iop_comm_options options = {.struct_size = sizeof options, .name = name, .ranks = 1};
    const iop_placement_options share = {.struct_size = sizeof share, .ranks = 1};
    try_sizes(env, plan, &share, sizeof share, true);
    try_sizes(env, create_comm, &options, sizeof options, true);
    EXPECT_OK(create_comm(env->ctx, (void *)&options));
    const iop_tensor x = FLOATS(1);
    TRY(describe_comm, false, iop_comm_info, shared_bytes, .rank = 0);
    TRY(all_gather, true, iop_comm_all_gather_args, counts, .x = x, .out = x);
    TRY(all_to_all, true, iop_comm_all_to_all_args, send_counts, .x = x, .out = x);
    TRY(reduce_scatter, true, iop_comm_reduce_scatter_args, counts, .x = x, .out = x);
    TRY(broadcast, true, iop_comm_broadcast_args, root, .out = x);
    iop_comm_destroy(comm);
}

int main(int argc, char **argv) {
    ADD_TEST(communicators, ON_DEFAULT);
    ADD_TEST(contexts, ON_DEFAULT);
    ADD_TEST(weights, ON_DEFAULT);
    ADD_TEST(rotary_tables, ON_DEFAULT);
    return suite_run(argc, argv);
}
