/* Contexts, the environment's defaults, error messages, and device.h on the host. */
#include <stdlib.h>

#include "support/literals.h"
#include "support/pool.h"

#define OPTIONS(...) (&(iop_context_options){.struct_size = sizeof(iop_context_options), __VA_ARGS__})

static iop_context_info info_of(const iop_context *ctx) {
    iop_context_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_context_get_info(ctx, &info));
    return info;
}

static void expect_context(const iop_context_options *options, const char *backend, const char *isa, int32_t threads) {
    iop_context *ctx = NULL;
    EXPECT_OK(iop_context_create(options, &ctx));
    assert_string_equal(info_of(ctx).backend, backend);
    if (isa) assert_string_equal(info_of(ctx).isa, isa);
    assert_int_equal(info_of(ctx).threads, threads);
    iop_context_destroy(ctx);
}

static void expect_no_context(const iop_context_options *options, iop_status status, const char *words) {
    iop_context *ctx = (iop_context *)&status;
    EXPECT_REFUSED(iop_context_create(options, &ctx), status, words);
    assert_null(ctx);
}

static void clear_environment(void) {
    unsetenv("IOP_BACKEND");
    unsetenv("IOP_ISA");
    unsetenv("IOP_THREADS");
}

static void options_come_before_the_environment(const test_env *env) {
    (void)env;
    iop_host_info host = {.struct_size = sizeof host};
    EXPECT_OK(iop_host_get_info(&host));
    assert_in_range(host.default_threads, 1, host.cores);
    assert_in_range(host.cores, 1, host.hardware_threads);
    expect_context(NULL, "cpu", NULL, host.default_threads);

    setenv("IOP_ISA", "generic", 1);
    setenv("IOP_THREADS", "5", 1);
    expect_context(NULL, "cpu", "generic", 5);
    setenv("IOP_BACKEND", "reference", 1);
    expect_context(NULL, "reference", "", 5);
    setenv("IOP_ISA", "z80", 1);
    expect_context(OPTIONS(.backend = "cpu", .isa = "generic", .threads = 3), "cpu", "generic", 3);
    setenv("IOP_BACKEND", "", 1);
    expect_no_context(NULL, IOP_ERR_INVALID, "z80");
    clear_environment();
}

static void wrong_options_are_named(const test_env *env) {
    static const char *const counts[] = {"0", "-2", "two", "2x", "99999999999999999999"};
    for (size_t i = 0; i < IOP_COUNT(counts); i++) {
        setenv("IOP_THREADS", counts[i], 1);
        expect_no_context(NULL, IOP_ERR_INVALID, "IOP_THREADS");
    }
    clear_environment();
    expect_no_context(OPTIONS(.backend = "abacus"), IOP_ERR_NOT_FOUND, "abacus");
    expect_no_context(OPTIONS(.backend = "../cpu"), IOP_ERR_INVALID, "../cpu");
    expect_no_context(OPTIONS(.threads = IOP_MAX_THREADS + 1), IOP_ERR_INVALID, "threads");
    expect_no_context(OPTIONS(.device_index = 1), IOP_ERR_INVALID, "device_index");
    expect_no_context(OPTIONS(.batch_invariant = 2), IOP_ERR_INVALID, "batch_invariant");
    expect_no_context(OPTIONS(.pool = &(iop_thread_pool){sizeof(iop_thread_pool), NULL, NULL, 2}), IOP_ERR_INVALID,
                      "parallel_for");
    expect_no_context(&(iop_context_options){0}, IOP_ERR_INVALID, "struct_size");
    EXPECT_REFUSED(iop_context_set_threads(env->ctx, -1), IOP_ERR_INVALID, "threads is -1");
    iop_context_destroy(NULL);
}

static void threads_can_be_set_and_restored(const test_env *env) {
    const int32_t original = info_of(env->ctx).threads;
    EXPECT_OK(iop_context_set_threads(env->ctx, original + 3));
    assert_int_equal(info_of(env->ctx).threads, original + 3);
    EXPECT_OK(iop_context_set_threads(env->ctx, 0));
    assert_int_equal(info_of(env->ctx).threads, original);

    test_pool pool;
    pool_start_reversed(&pool, 11);
    expect_context(OPTIONS(.pool = &pool.pool), "cpu", NULL, 11);
}

static void default_is_the_best_level(const test_env *env) {
    const char *best = NULL;
    for (int32_t i = 0; iop_isa_name(i); i++) {
        iop_context *ctx = NULL;
        if (iop_context_create(OPTIONS(.isa = iop_isa_name(i)), &ctx) == IOP_OK) best = iop_isa_name(i);
        iop_context_destroy(ctx);
    }
    assert_non_null(best);
    assert_string_equal(info_of(env->ctx).isa, best);
}

static void *fail_elsewhere(void *ctx) {
    iop_context_set_threads(ctx, -22);
    return strstr(iop_last_error(), "-22") ? ctx : NULL;
}

static void errors_belong_to_their_thread(const test_env *env) {
    const iop_status status = iop_context_set_threads(env->ctx, -11);
    pthread_t thread;
    void *saw_its_own = NULL;
    assert_int_equal(pthread_create(&thread, NULL, fail_elsewhere, env->ctx), 0);
    assert_int_equal(pthread_join(thread, &saw_its_own), 0);
    assert_non_null(saw_its_own);
    EXPECT_OK(iop_context_set_threads(env->ctx, 1));
    EXPECT_REFUSED(status, IOP_ERR_INVALID, "-11");
}

static void device_functions_work_on_the_host(const test_env *env) {
    iop_context *ctx = env->ctx;
    void *memory = NULL, *stream = NULL, *event = NULL;
    char back[6] = "";
    double seconds = -1;
    EXPECT_OK(iop_device_alloc(ctx, sizeof back, &memory));
    assert_int_equal((uintptr_t)memory % 64, 0);
    EXPECT_OK(iop_stream_create(ctx, &stream));
    EXPECT_OK(iop_event_create(ctx, &event));
    EXPECT_OK(iop_device_copy(ctx, memory, "hello", sizeof back, IOP_COPY_TO_DEVICE, stream));
    EXPECT_OK(iop_event_record(ctx, event, stream));
    EXPECT_OK(iop_stream_wait_event(ctx, NULL, event));
    EXPECT_OK(iop_device_copy(ctx, back, memory, sizeof back, IOP_COPY_TO_HOST, NULL));
    EXPECT_OK(iop_stream_synchronize(ctx, NULL));
    assert_string_equal(back, "hello");
    EXPECT_OK(iop_event_elapsed(ctx, event, event, &seconds));
    assert_true(seconds == 0);
    EXPECT_REFUSED(iop_device_copy(ctx, back, memory, 1, 0, NULL), IOP_ERR_INVALID, "kind");
    iop_event_destroy(ctx, event);
    iop_stream_destroy(ctx, stream);
    iop_device_free(ctx, memory);

    EXPECT_OK(iop_pinned_alloc(ctx, sizeof back, &memory));
    assert_string_equal(memcpy(memory, back, sizeof back), "hello");
    iop_pinned_free(ctx, memory);

    EXPECT_OK(iop_device_alloc(ctx, 0, &memory));
    assert_null(memory);
    EXPECT_REFUSED(iop_device_alloc(ctx, SIZE_MAX, &memory), IOP_ERR_NO_MEMORY, "bytes");
}

int main(int argc, char **argv) {
    clear_environment();
    ADD_TEST(options_come_before_the_environment, ON_REFERENCE);
    ADD_TEST(wrong_options_are_named, ON_REFERENCE);
    ADD_TEST(threads_can_be_set_and_restored, ON_DEFAULT);
    ADD_TEST(default_is_the_best_level, ON_DEFAULT);
    ADD_TEST(errors_belong_to_their_thread, ON_DEFAULT);
    ADD_TEST(device_functions_work_on_the_host, ON_DEFAULT);
    return suite_run(argc, argv);
}
