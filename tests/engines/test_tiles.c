/* When the amx level runs on tiles, and how it shares them with the rest of the process. */
#include <pthread.h>
#include <stdio.h>

#include "other_library.h"
#include "support/execute.h"
#include "support/literals.h"

#define DEPTH 32 /* and columns, which need no padding and so are packed */

static iop_context *amx_context(iop_context_options options) {
    options.struct_size = sizeof options;
    options.backend = "cpu";
    options.isa = "amx";
    options.threads = 1;
    iop_context *ctx = NULL;
    const iop_status status = iop_context_create(&options, &ctx);
    if (status == IOP_ERR_UNSUPPORTED) skip();
    EXPECT_OK(status);
    return ctx;
}

static void make_linear(test_call *call, int64_t rows, int32_t dtype, int32_t weight_dtype) {
    call_init(call, "linear", 1);
    iop_linear_args *a = &call->args.linear;
    a->x = bell_tensor(call, dtype, SHAPE(rows, DEPTH), 1);
    a->weight = bell_tensor(call, weight_dtype, SHAPE(DEPTH, DEPTH), code_deviation(weight_dtype));
    a->out = blank_tensor(call, dtype, SHAPE(rows, DEPTH));
    if (!is_8_bit(weight_dtype)) return;
    a->format = weight_dtype == IOP_I8 ? IOP_FORMAT_INT8 : IOP_FORMAT_FP8;
    a->activations = IOP_ACTIVATIONS_INT8;
    a->scale_block[0] = a->scale_block[1] = DEPTH;
    a->weight_scale = uniform_tensor(call, IOP_F32, SHAPE(1, 1), 0.01, 0.02);
    if (weight_dtype == IOP_I8) call->tolerance = 0.04;
}

/* One token, with this many heads for its key. */
static void make_attention(test_call *call, int64_t rows, int32_t dtype, int32_t cache_dtype) {
    call_init(call, "attention", 1);
    iop_attention_args *a = &call->args.attention;
    a->q = bell_tensor(call, dtype, SHAPE(1, rows, DEPTH), 1);
    a->k = bell_tensor(call, cache_dtype, SHAPE(5, 1, DEPTH), 1);
    a->v = bell_tensor(call, cache_dtype, SHAPE(5, 1, DEPTH), 1);
    a->q_starts = index_list(call, (const int64_t[]){0, 1}, 2);
    a->kv_starts = index_list(call, (const int64_t[]){0, 5}, 2);
    a->out = blank_tensor(call, dtype, SHAPE(1, rows, DEPTH));
}

typedef void make_fn(test_call *call, int64_t rows, int32_t dtype, int32_t other_dtype);

static const struct example {
    make_fn *make;
    int64_t rows;
    int32_t dtype;
    int32_t other_dtype; /* of the weight or the cache */
    int32_t batch_invariant;
    int32_t allow_bf16;
    bool on_tiles;
} examples[] = {
    {make_linear, 5, IOP_BF16, IOP_BF16, 0, 0, true},      {make_linear, 4, IOP_BF16, IOP_BF16, 0, 0, false},
    {make_linear, 1, IOP_BF16, IOP_BF16, 1, 0, true},      {make_linear, 40, IOP_F32, IOP_BF16, 0, 0, false},
    {make_linear, 40, IOP_F32, IOP_BF16, 0, 1, true},      {make_linear, 40, IOP_F16, IOP_F16, 1, 0, false},
    {make_linear, 40, IOP_F16, IOP_F16, 0, 1, true},       {make_linear, 40, IOP_BF16, IOP_F16, 0, 0, false},
    {make_linear, 40, IOP_BF16, IOP_FP8_E4M3, 0, 0, true}, {make_linear, 40, IOP_F32, IOP_FP8_E4M3, 0, 0, false},
    {make_linear, 40, IOP_F32, IOP_I8, 0, 0, true},        {make_linear, 4, IOP_F32, IOP_I8, 0, 0, false},
    {make_attention, 8, IOP_BF16, IOP_BF16, 0, 0, true},   {make_attention, 7, IOP_BF16, IOP_BF16, 0, 0, false},
    {make_attention, 1, IOP_BF16, IOP_BF16, 1, 0, true},   {make_attention, 40, IOP_BF16, IOP_F16, 0, 0, false},
    {make_attention, 40, IOP_F32, IOP_BF16, 0, 0, false},  {make_attention, 40, IOP_F32, IOP_F16, 0, 1, true},
};

/* The comparison also checks that the query named the kernel that ran, and that f32 and f16 kept their accuracy. */
static void check_example(const test_env *env, const struct example *e) {
    iop_context *ctx =
        amx_context((iop_context_options){.batch_invariant = e->batch_invariant, .allow_bf16 = e->allow_bf16});
    test_call call;
    e->make(&call, e->rows, e->dtype, e->other_dtype);
    call.tolerance = fmax(call.tolerance, dtype_tolerance(e->allow_bf16 ? IOP_BF16 : e->dtype));
    call.weights = WEIGHTS_PACKED;
    EXPECT_OK(compare_with_reference(&call, env->reference, ctx, MATCH_TOLERANCE));
    EXPECT(strstr(iop_last_kernel(), e->on_tiles ? "_amx" : "_avx512"), "example %td ran %s", e - examples,
           iop_last_kernel());
    call_free(&call);
    iop_context_destroy(ctx);
}

static void tiles_run_when_they_may_and_pay(const test_env *env) {
    for (size_t i = 0; i < IOP_COUNT(examples); i++) {
        check_example(env, &examples[i]);
        assert_int_equal(owner_of_tiles(), TILES_RELEASED);
    }
}

/* The other library sets its tiles up once, as ggml does, and counts on finding them so. */
static void another_library_may_own_the_tiles(const test_env *env) {
    check_example(env, &examples[0]);
    other_library_configure();
    for (size_t i = 0; i < IOP_COUNT(examples); i++) {
        if (examples[i].on_tiles) check_example(env, &examples[i]);
        assert_int_equal(owner_of_tiles(), TILES_OF_OTHER_LIBRARY);
    }
    other_library_release();
    check_example(env, &examples[0]);
}

typedef struct interleaving {
    int64_t tasks;
    int64_t disturbed;
} interleaving;

static void run_between_other_work(void *user, int64_t tasks, iop_task_fn *run, void *job) {
    interleaving *counts = user;
    for (int64_t task = 0; task < tasks; task++) {
        const bool configured = counts->tasks++ % 2;
        (configured ? other_library_configure : other_library_release)();
        run(job, task, 0);
        counts->disturbed += owner_of_tiles() != (configured ? TILES_OF_OTHER_LIBRARY : TILES_RELEASED);
    }
    other_library_release();
}

static void a_pool_may_use_the_tiles_between_tasks(const test_env *env) {
    (void)env;
    iop_context *ctx = amx_context((iop_context_options){0});
    interleaving counts = {0};
    const iop_thread_pool pool = {sizeof pool, run_between_other_work, &counts, 8};
    test_call call, alone, interleaved;
    make_linear(&call, 800, IOP_BF16, IOP_BF16);
    call_result(&call, ctx, NULL, &alone);
    call_result(&call, ctx, &pool, &interleaved);
    expect_agreement(&call, &alone, &interleaved, MATCH_BITS);
    assert_true(counts.tasks > 2);
    assert_int_equal(counts.disturbed, 0);
    call_free(&call);
    call_free(&alone);
    call_free(&interleaved);
    iop_context_destroy(ctx);
}

typedef struct errand {
    iop_context *ctx;
    test_call call;
    iop_status status;
    char kernel[IOP_KERNEL_NAME_SIZE];
} errand;

static void *run_errand(void *user) {
    errand *e = user;
    e->status = iop_linear(e->ctx, &e->call.args.linear, NULL);
    (void)snprintf(e->kernel, sizeof e->kernel, "%s", iop_last_kernel());
    return NULL;
}

static void a_new_thread_gets_the_same_bits(const test_env *env) {
    (void)env;
    errand e = {.ctx = amx_context((iop_context_options){0})};
    test_call call, here;
    make_linear(&call, 40, IOP_BF16, IOP_BF16);
    call_result(&call, e.ctx, NULL, &here);
    call_clone(&call, &e.call);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_errand, &e), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    EXPECT_OK(e.status);
    assert_string_equal(e.kernel, "linear_repacked_amx");
    expect_agreement(&call, &here, &e.call, MATCH_BITS);
    call_free(&call);
    call_free(&here);
    call_free(&e.call);
    iop_context_destroy(e.ctx);
}

static void expect_handle_refused(iop_context *packer, iop_context *user) {
    test_call call;
    make_linear(&call, 40, IOP_BF16, IOP_BF16);
    iop_linear_args *a = &call.args.linear;
    const iop_weight_part part = {.struct_size = sizeof part, .weight = a->weight};
    const iop_pack_args pack = {.struct_size = sizeof pack, .parts = &part, .part_count = 1};
    EXPECT_OK(iop_pack(packer, &pack, NULL, &a->weight));
    EXPECT_REFUSED(iop_linear(user, a, NULL), IOP_ERR_UNSUPPORTED, "amx", "avx2");
    assert_true(is_poison(a->out.data, DEPTH * sizeof(uint16_t)));
    iop_weight_release(packer, &a->weight);
    call_free(&call);
}

/* Of these two, only amx pairs its bf16 panels. */
static void panels_of_another_level_are_refused(const test_env *env) {
    (void)env;
    iop_context *amx = amx_context((iop_context_options){0});
    iop_context *avx2 = context_like(&(test_env){.backend = "cpu", .isa = "avx2"}, (iop_context_options){0});
    expect_handle_refused(amx, avx2);
    expect_handle_refused(avx2, amx);
    iop_context_destroy(amx);
    iop_context_destroy(avx2);
}

#define ADD_AMX_TEST(test) suite_add(#test, test, ON_REFERENCE, "amx")

int main(int argc, char **argv) {
    ADD_AMX_TEST(tiles_run_when_they_may_and_pay);
    ADD_AMX_TEST(another_library_may_own_the_tiles);
    ADD_AMX_TEST(a_pool_may_use_the_tiles_between_tasks);
    ADD_AMX_TEST(a_new_thread_gets_the_same_bits);
    ADD_AMX_TEST(panels_of_another_level_are_refused);
    return suite_run(argc, argv);
}
