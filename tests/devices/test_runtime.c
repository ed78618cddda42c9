/* Memory, streams and events, and what the adapters refuse. */
#include <pthread.h>
#include <unistd.h>

#include "resident.h"
#include "vendor_calls.h"

static void *allocate(const stub *s, size_t bytes) {
    void *memory = NULL;
    EXPECT_OK(iop_device_alloc(s->ctx, bytes, &memory));
    return memory;
}

/* The kernel reports a fault in a buffer that it is asked to read. */
static bool host_can_read(const void *memory) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    const bool readable = write(ends[1], memory, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

static void memory_is_apart_and_work_waits(const test_env *env) {
    stub s = open_stub(env->op);
    char *memory = allocate(&s, 256), found[8] = "";
    assert_true(host_can_read(found));
    assert_false(host_can_read(memory));
    EXPECT_OK(iop_device_copy(s.ctx, memory, "inferop", 8, IOP_COPY_TO_DEVICE, NULL));
    EXPECT_OK(iop_device_copy(s.ctx, memory + 64, memory, 8, IOP_COPY_ON_DEVICE, NULL));
    EXPECT_OK(iop_device_copy(s.ctx, memory + 131, memory + 66, 6, IOP_COPY_ON_DEVICE, NULL));
    EXPECT_OK(iop_device_copy(s.ctx, found, memory + 131, 6, IOP_COPY_TO_HOST, NULL));
    assert_string_equal(found, "");
    EXPECT_OK(iop_stream_synchronize(s.ctx, NULL));
    assert_string_equal(found, "ferop");

    EXPECT_OK(iop_device_copy(s.ctx, found, memory, 8, IOP_COPY_TO_HOST, NULL));
    iop_device_free(s.ctx, memory);
    assert_string_equal(found, "inferop");
    void *huge;
    EXPECT_REFUSED(iop_device_alloc(s.ctx, (size_t)1 << 50, &huge), IOP_ERR_NO_MEMORY, "out of memory");
    close_stub(&s);
}

static void events_order_streams(const test_env *env) {
    stub s = open_stub(env->op);
    char *memory = allocate(&s, 8), found[8] = "";
    void *other, *start, *end;
    EXPECT_OK(iop_stream_create(s.ctx, &other));
    EXPECT_OK(iop_event_create(s.ctx, &start));
    EXPECT_OK(iop_event_create(s.ctx, &end));
    EXPECT_OK(iop_event_record(s.ctx, start, other));
    EXPECT_OK(iop_device_copy(s.ctx, memory, "first", 6, IOP_COPY_TO_DEVICE, other));
    EXPECT_OK(iop_event_record(s.ctx, end, other));
    EXPECT_OK(iop_device_copy(s.ctx, memory, "later", 6, IOP_COPY_TO_DEVICE, other));
    EXPECT_OK(iop_stream_wait_event(s.ctx, NULL, end));
    EXPECT_OK(iop_device_copy(s.ctx, found, memory, 6, IOP_COPY_TO_HOST, NULL));
    EXPECT_OK(iop_stream_synchronize(s.ctx, NULL));
    assert_string_equal(found, "first");
    double seconds = -1;
    const iop_status timed = iop_event_elapsed(s.ctx, start, end, &seconds);
    if (s.ascend)
        assert_true(timed == IOP_OK && seconds >= 0);
    else
        EXPECT_REFUSED(timed, IOP_ERR_UNSUPPORTED, "keep no time");
    iop_event_destroy(s.ctx, start);
    iop_event_destroy(s.ctx, end);
    iop_stream_destroy(s.ctx, other);
    iop_device_free(s.ctx, memory);
    close_stub(&s);
}

static void contexts_say_what_they_are(const test_env *env) {
    stub s = open_stub(env->op);
    iop_context_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_context_get_info(s.ctx, &info));
    assert_non_null(strstr(info.device_name, "has run only against a stub"));
    assert_int_equal(info.device_kind, s.ascend ? IOP_DEVICE_ASCEND : IOP_DEVICE_KUNLUN);
    iop_context *ctx;
    iop_context_options options = {.struct_size = sizeof options, .backend = s.backend, .device_index = 2};
    EXPECT_REFUSED(iop_context_create(&options, &ctx), IOP_ERR_NOT_FOUND, "device_index is 2", "2 devices");
    options.device_index = options.batch_invariant = 1;
    EXPECT_REFUSED(iop_context_create(&options, &ctx), IOP_ERR_UNSUPPORTED, "batch_invariant");
    close_stub(&s);
}

static void copies_refuse_the_wrong_side(const test_env *env) {
    stub s = open_stub(env->op);
    char *memory = allocate(&s, 8), host[8] = "";
    EXPECT_REFUSED(iop_device_copy(s.ctx, host, "x", 2, IOP_COPY_TO_DEVICE, NULL), IOP_ERR_INVALID, "destination",
                   "device");
    EXPECT_REFUSED(iop_device_copy(s.ctx, memory, host, 2, IOP_COPY_ON_DEVICE, NULL), IOP_ERR_INVALID, "source",
                   "device");
    EXPECT_REFUSED(iop_device_copy(s.ctx, memory, memory, 2, IOP_COPY_TO_HOST, NULL), IOP_ERR_INVALID, "destination",
                   "host");
    iop_device_free(s.ctx, memory);
    close_stub(&s);
}

/* Each tensor in turn lies on the host: once as it says, and once marked as the device's. */
static void host_pointers_are_refused(const test_env *env) {
    stub s = open_stub(env->op);
    test_call call;
    resident r;
    vendor_call(&call, &s, 1, true);
    make_resident(&r, s.ctx, &call);
    const uint64_t untouched = resident_digest(&r);
    FOR_EACH_ARG(index, call.op) {
        const iop_arg *arg = iop_operator_arg_at(call.op, index);
        iop_tensor *tensor = call_tensor_at(&r.call, index);
        if (!tensor || arg->flags & IOP_ARG_ON_HOST) continue;
        const iop_tensor kept = *tensor;
        *tensor = *call_tensor_at(&call, index);
        EXPECT_REFUSED(run_resident(&r), IOP_ERR_INVALID, arg->name, "host");
        *tensor = iop_tensor_on_device(s.ctx, *tensor);
        EXPECT_REFUSED(run_resident(&r), IOP_ERR_INVALID, "is not memory of backend", s.backend);
        *tensor = kept;
    }
    assert_int_equal(resident_digest(&r), untouched);
    release_resident(&r);
    call_free(&call);
    close_stub(&s);
}

static void given_lengths_and_workspace_nothing_waits(const test_env *env) {
    stub s = open_stub(env->op);
    test_call call;
    resident r;
    vendor_call(&call, &s, 1, true);
    make_resident(&r, s.ctx, &call);
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_operator_query(s.ctx, call.op, &r.call.args, NULL, &info));
    assert_true(info.capturable);
    const iop_exec exec = {.struct_size = sizeof exec,
                           .workspace = allocate(&s, info.workspace_size),
                           .workspace_size = info.workspace_size};
    const int64_t before = s.tasks_run();
    s.fail(s.ascend ? "aclrtMalloc" : "xpu_malloc", 1);
    EXPECT_OK(iop_operator_run(s.ctx, call.op, &r.call.args, &exec));
    assert_int_equal(s.tasks_run(), before);
    EXPECT_OK(iop_stream_synchronize(s.ctx, NULL));
    assert_true(s.tasks_run() > before);
    iop_device_free(s.ctx, exec.workspace);
    release_resident(&r);
    call_free(&call);
    close_stub(&s);
}

typedef struct spoilt_index {
    const char *op;
    uint64_t form;
    const char *name;
    int64_t at, value;
    const char *words;
    bool at_once; /* the host reads it */
} spoilt_index;

/* The stubs' kernels fault on any index that reaches them unguarded, which would be IOP_ERR_BACKEND. */
static void bad_indices_are_reported(const test_env *env) {
    static const spoilt_index cases[] = {{"rope", 1, "positions", 0, INT32_MAX, "positions", false},
                                         {"kv_write", 1, "slots", 0, 8, "slots", false},
                                         {"attention", 1, "block_table", 0, -1, "block_table", false},
                                         {"attention", 1, "block_table", 1, 1000, "block_table", false},
                                         {"attention", 2, "kv_starts", 0, 1000, "kv_starts", false},
                                         {"attention", 1, "host_kv_lens", 1, 129, "sequence 1 has 129 keys", true},
                                         {"attention", 2, "host_kv_lens", 0, -1, "sequence 0 has -1 keys", true},
                                         {"attention", 1, "host_q_starts", 0, 1, "q_starts[0]", true},
                                         {"attention", 1, "host_q_starts", 2, 5, "q_starts[2] is 5", true},
                                         {"gather_rows", 1, "ids", 0, -2, "ids", false}};
    stub s = open_stub(env->op);
    for (const spoilt_index *c = cases; c < cases + IOP_COUNT(cases) - !s.ascend; c++) {
        test_call call;
        resident r;
        s.op = c->op;
        vendor_call(&call, &s, c->form, true);
        set_integer(call_field(&call, c->name), c->at, c->value);
        make_resident(&r, s.ctx, &call);
        if (!c->at_once) EXPECT_OK(run_resident(&r));
        EXPECT_REFUSED(c->at_once ? run_resident(&r) : iop_stream_synchronize(s.ctx, NULL), IOP_ERR_INVALID, c->words);
        EXPECT_OK(iop_stream_synchronize(s.ctx, NULL));
        release_resident(&r);
        call_free(&call);
    }
    close_stub(&s);
}

typedef struct caller {
    resident r;
    iop_status status;
} caller;

static void *call_repeatedly(void *argument) {
    caller *c = argument;
    for (int i = 0; i < 100 && c->status == IOP_OK; i++)
        c->status = run_resident(&c->r);
    return NULL;
}

/* Together they queue more plans than there are staging buffers, from threads that have never chosen a device. */
static void threads_attend_without_waiting(const test_env *env) {
    enum { THREADS = 3 };
    stub s = open_stub(env->op);
    s.op = "attention";
    static test_call calls[THREADS];
    static caller callers[THREADS];
    uint64_t expected[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        vendor_call(&calls[i], &s, i + 1, true);
        make_resident(&callers[i].r, s.ctx, &calls[i]);
        EXPECT_OK(run_resident(&callers[i].r));
        expected[i] = resident_digest(&callers[i].r);
        refresh_resident(&callers[i].r);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(callers[i].status, IOP_OK);
        assert_int_equal(resident_digest(&callers[i].r), expected[i]);
        release_resident(&callers[i].r);
        call_free(&calls[i]);
    }
    close_stub(&s);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(memory_is_apart_and_work_waits, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(events_order_streams, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(contexts_say_what_they_are, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(copies_refuse_the_wrong_side, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(host_pointers_are_refused, ON_REFERENCE, covered_operators);
    ADD_TEST_FOR_EACH(given_lengths_and_workspace_nothing_waits, ON_REFERENCE, covered_operators);
    ADD_TEST_FOR_EACH(bad_indices_are_reported, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(threads_attend_without_waiting, ON_REFERENCE, stub_backends);
    return suite_run(argc, argv);
}
