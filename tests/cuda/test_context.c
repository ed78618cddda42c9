/* Contexts, streams and events of the cuda backend. */
#include <pthread.h>

#include "attention_cases.h"
#include "gpu_suite.h"

static iop_status try_options(iop_context_options options) {
    iop_context *ctx = NULL;
    options.struct_size = sizeof options;
    options.backend = "cuda";
    const iop_status status = iop_context_create(&options, &ctx);
    iop_context_destroy(ctx);
    return status;
}

static void refuses_what_it_lacks(void **state) {
    void *memory = NULL;
    (void)state;
    EXPECT_REFUSED(try_options((iop_context_options){.batch_invariant = 1}), IOP_ERR_UNSUPPORTED, "batch_invariant");
    EXPECT_REFUSED(try_options((iop_context_options){.device_index = 999}), IOP_ERR_NOT_FOUND, "device_index is 999");
    EXPECT_REFUSED(iop_device_alloc(gpu, (size_t)1 << 46, &memory), IOP_ERR_NO_MEMORY, "70368744177664 bytes");
    EXPECT_OK(iop_stream_synchronize(gpu, NULL));
}

static void an_event_orders_two_streams(void **state) {
    enum { BYTES = 16 << 20, COPIES = 50 };
    unsigned char *first = NULL, *second = NULL, sent = 42, received = 0;
    void *stream = NULL, *start = NULL, *end = NULL;
    double seconds = 0;
    (void)state;
    EXPECT_OK(iop_device_alloc(gpu, BYTES, (void **)&first));
    EXPECT_OK(iop_device_alloc(gpu, BYTES, (void **)&second));
    EXPECT_OK(iop_stream_create(gpu, &stream));
    EXPECT_OK(iop_event_create(gpu, &start));
    EXPECT_OK(iop_event_create(gpu, &end));

    EXPECT_OK(iop_device_copy(gpu, first, &sent, 1, IOP_COPY_TO_DEVICE, stream));
    EXPECT_OK(iop_event_record(gpu, start, stream));
    for (int i = 0; i < COPIES; i++)
        EXPECT_OK(iop_device_copy(gpu, second + 1, first + 1, BYTES - 1, IOP_COPY_ON_DEVICE, stream));
    EXPECT_OK(iop_device_copy(gpu, second, first, 1, IOP_COPY_ON_DEVICE, stream));
    EXPECT_OK(iop_event_record(gpu, end, stream));
    EXPECT_OK(iop_stream_wait_event(gpu, NULL, end));
    EXPECT_OK(iop_device_copy(gpu, &received, second, 1, IOP_COPY_TO_HOST, NULL));
    EXPECT_OK(iop_stream_synchronize(gpu, NULL));
    EXPECT_OK(iop_event_elapsed(gpu, start, end, &seconds));
    assert_int_equal(received, sent);
    assert_true(seconds > 0);

    iop_event_destroy(gpu, start);
    iop_event_destroy(gpu, end);
    iop_stream_destroy(gpu, stream);
    iop_device_free(gpu, first);
    iop_device_free(gpu, second);
}

typedef struct outcome {
    test_call call;
    iop_status status;
} outcome;

static void *run_on_gpu(void *argument) {
    outcome *o = argument;
    o->status = call_execute(&o->call, gpu, NULL);
    return NULL;
}

static void threads_share_a_context(void **state) {
    enum { THREADS = 4 };
    static test_call calls[THREADS];
    static outcome outcomes[THREADS];
    pthread_t threads[THREADS];
    (void)state;
    for (int i = 0; i < THREADS; i++) {
        make_attention_case(&calls[i], &attention_cases[0], (uint64_t)i + 1, "");
        call_clone(&calls[i], &outcomes[i].call);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_on_gpu, &outcomes[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        test_call want;
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        EXPECT_OK(outcomes[i].status);
        call_result(&calls[i], reference, NULL, &want);
        assert_true(report_agreement(&calls[i], &want, &outcomes[i].call, (uint64_t)i + 1));
        call_free(&want);
        call_free(&outcomes[i].call);
        call_free(&calls[i]);
    }
}

int main(int argc, char **argv) {
    ADD_GPU_TEST(refuses_what_it_lacks);
    ADD_GPU_TEST(an_event_orders_two_streams);
    ADD_GPU_TEST(threads_share_a_context);
    return run_gpu_tests(argc, argv);
}
