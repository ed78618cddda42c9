/* Each call of the vendor's library fails in turn. The error must name it, nothing may leak, and a retry must succeed.
 */
#include <stdio.h>

#include "resident.h"
#include "vendor_calls.h"

/* Keeps the first failure, and skips what follows it. */
typedef struct attempt {
    const stub *stub;
    const resident *r;
    iop_status status;
    char message[512];
    uint64_t result; /* of a scenario without a resident call */
} attempt;

static void note(attempt *a, iop_status status) {
    a->status = status;
    if (status != IOP_OK) (void)snprintf(a->message, sizeof a->message, "%s", iop_last_error());
}

#define STEP(a, call) ((a)->status == IOP_OK ? note(a, call) : (void)0)

typedef void scenario(attempt *a);

/* These are optional, or run while something is destroyed, where nothing can be reported. */
static bool may_pass_unnoticed(const char *function) {
    static const char *const words[] = {"Destroy", "destroy",        "Free",           "free",        "forget",
                                        "SocName", "aclrtGetDevice", "xpu_set_device", "Synchronize", "xpu_wait"};
    for (size_t i = 0; i < IOP_COUNT(words); i++) {
        if (strstr(function, words[i])) return strcmp(function, "aclrtGetDeviceCount") != 0;
    }
    return false;
}

static void expect_reported(const attempt *a, const char *function) {
    const char *bound = strstr(function, "MaxWorkspaceSize"); /* is reported as the plain first step */
    char name[96];
    (void)snprintf(name, sizeof name, "%.*s", bound ? (int)(bound - function) : (int)strlen(function), function);
    EXPECT((a->status == IOP_ERR_BACKEND || a->status == IOP_ERR_NO_MEMORY) && strstr(a->message, name) &&
               !strchr(a->message, '\n'),
           "%s failed, and gave %s: %s", function, iop_status_name(a->status), a->message);
}

static attempt try_once(const stub *s, const resident *r, scenario *run, int64_t failing_call, const char **failed) {
    attempt a = {.stub = s, .r = r};
    if (r) refresh_resident(r);
    s->fail(NULL, failing_call);
    run(&a);
    *failed = s->failed();
    s->fail(NULL, 0);
    if (r && a.status == IOP_OK) a.result = resident_digest(r);
    return a;
}

/* Leaks show when the stub is closed. */
static void fail_each_call(const stub *s, const resident *r, scenario *run, int64_t retry_every) {
    const char *failed;
    const attempt clean = try_once(s, r, run, 0, &failed);
    EXPECT(clean.status == IOP_OK, "%s", clean.message);
    int64_t reported = 0;
    for (int64_t call = 1;; call++) {
        attempt a = try_once(s, r, run, call, &failed);
        const bool last = !failed;
        if (a.status == IOP_OK) {
            EXPECT(last || may_pass_unnoticed(failed), "the failure of %s went unreported", failed);
        } else {
            expect_reported(&a, last ? "nothing" : failed);
            if (reported++ % retry_every != 0) continue;
            a = try_once(s, r, run, 0, &failed);
        }
        EXPECT(a.status == IOP_OK, "the retry after call %" PRId64 " gave: %s", call, a.message);
        EXPECT(a.result == clean.result, "the result differs after call %" PRId64 " failed", call);
        if (last) break;
    }
    assert_true(reported >= 8);
}

static void use_a_new_context(attempt *a) {
    static uint16_t found[4];
    iop_context *ctx = NULL;
    void *memory = NULL, *pinned = NULL, *stream = NULL, *event = NULL;
    double seconds;
    memset(found, 0, sizeof found);
    STEP(a, create_on(a->stub->backend, &ctx));
    STEP(a, iop_device_alloc(ctx, 64, &memory));
    STEP(a, iop_pinned_alloc(ctx, 64, &pinned));
    STEP(a, iop_stream_create(ctx, &stream));
    STEP(a, iop_event_create(ctx, &event));
    STEP(a, iop_device_copy(ctx, memory, "inferop", 8, IOP_COPY_TO_DEVICE, stream));
    STEP(a, iop_event_record(ctx, event, stream));
    STEP(a, iop_stream_wait_event(ctx, NULL, event));
    STEP(a, iop_device_copy(ctx, (char *)memory + 9, memory, 8, IOP_COPY_ON_DEVICE, NULL));
    STEP(a, iop_device_copy(ctx, found, (char *)memory + 9, 8, IOP_COPY_TO_HOST, NULL));
    if (a->stub->ascend) STEP(a, iop_event_elapsed(ctx, event, event, &seconds));
    STEP(a, iop_stream_synchronize(ctx, NULL));
    memcpy(&a->result, found, sizeof found);
    iop_device_free(ctx, memory);
    iop_pinned_free(ctx, pinned);
    iop_event_destroy(ctx, event);
    iop_stream_destroy(ctx, stream);
    iop_context_destroy(ctx);
}

static void contexts_survive(const test_env *env) {
    stub s = open_stub(env->op);
    fail_each_call(&s, NULL, use_a_new_context, 1);
    close_stub(&s);
}

static void pack_and_unpack(attempt *a) {
    enum { ROWS = 192, COLUMNS = 1536 };
    static uint16_t stored[ROWS][COLUMNS], found[ROWS][COLUMNS];
    stored[ROWS - 1][7] = 1234;
    found[ROWS - 1][7] = 0;
    iop_weight_part part = {.struct_size = sizeof part, .weight = VIEW(stored, IOP_BF16, ROWS, COLUMNS)};
    const iop_pack_args args = {.struct_size = sizeof args, .parts = &part, .part_count = 1};
    iop_tensor handle = {0};
    STEP(a, iop_pack(a->stub->ctx, &args, NULL, &handle));
    part.weight.data = found;
    STEP(a, iop_unpack(a->stub->ctx, &handle, 0, &part, NULL));
    a->result = found[ROWS - 1][7];
    iop_weight_release(a->stub->ctx, &handle);
}

static void weights_survive(const test_env *env) {
    stub s = open_stub(env->op);
    fail_each_call(&s, NULL, pack_and_unpack, 1);
    close_stub(&s);
}

static void run_directly(attempt *a) {
    STEP(a, run_resident(a->r));
    STEP(a, iop_stream_synchronize(a->r->ctx, NULL));
}

static void run_as_a_graph(attempt *a) {
    iop_context *ctx = a->r->ctx;
    iop_graph *graph = NULL;
    EXPECT_OK(iop_graph_begin(ctx, NULL));
    STEP(a, run_resident(a->r));
    const iop_status ended = iop_graph_end(ctx, NULL, &graph);
    STEP(a, ended);
    STEP(a, iop_graph_launch(ctx, graph, NULL));
    STEP(a, iop_graph_launch(ctx, graph, NULL));
    STEP(a, iop_stream_synchronize(ctx, NULL));
    iop_graph_destroy(ctx, graph);
}

static void survive_with_call(stub s, scenario *run, uint64_t form, bool reads_lengths_back) {
    test_call call;
    resident r;
    vendor_call(&call, &s, form, true);
    if (reads_lengths_back) call.args.attention.host_kv_lens = (iop_tensor){0};
    make_resident(&r, s.ctx, &call);
    /* The stub takes milliseconds over the prolog's weights. */
    fail_each_call(&s, &r, run, strcmp(s.op, "mla_preprocess") == 0 ? 32 : 1);
    release_resident(&r);
    call_free(&call);
    close_stub(&s);
}

static void operators_survive(const test_env *env) {
    survive_with_call(open_stub(env->op), run_directly, 1, false);
}

static const char *const attentions[] = {"ascend-stub/attention", "kunlun-stub/attention", NULL};

static void prefill_without_host_lengths_survives(const test_env *env) {
    survive_with_call(open_stub(env->op), run_directly, 2, true);
}

static void decode_graphs_survive(const test_env *env) {
    survive_with_call(open_stub(env->op), run_as_a_graph, 3, false);
}

/* The same graph, and not a new one, works again after a launch has failed. */
static iop_graph *kept_graph;

static void launch_kept_graph(attempt *a) {
    STEP(a, iop_graph_launch(a->r->ctx, kept_graph, NULL));
    STEP(a, iop_stream_synchronize(a->r->ctx, NULL));
}

static void launches_survive(const test_env *env) {
    stub s = open_stub(env->op);
    test_call call;
    resident r;
    vendor_call(&call, &s, 1, true);
    make_resident(&r, s.ctx, &call);
    EXPECT_OK(iop_graph_begin(s.ctx, NULL));
    EXPECT_OK(run_resident(&r));
    EXPECT_OK(iop_graph_end(s.ctx, NULL, &kept_graph));
    fail_each_call(&s, &r, launch_kept_graph, 1);
    iop_graph_destroy(s.ctx, kept_graph);
    release_resident(&r);
    call_free(&call);
    close_stub(&s);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(contexts_survive, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(weights_survive, ON_REFERENCE, stub_backends);
    ADD_TEST_FOR_EACH(operators_survive, ON_REFERENCE, covered_operators);
    ADD_TEST_FOR_EACH(prefill_without_host_lengths_survives, ON_REFERENCE, attentions);
    ADD_TEST_FOR_EACH(decode_graphs_survive, ON_REFERENCE, attentions);
    ADD_TEST_FOR_EACH(launches_survive, ON_REFERENCE, attentions);
    return suite_run(argc, argv);
}
