#include "execute.h"

#include <stdlib.h>

#include "weights.h"

/* On a device, poison on both sides stands in for guard pages. */
enum { MARGIN = 256, MAX_HANDLES = 3 };

/* A guarded buffer as the context sees it: itself on the host, else a copy. */
typedef struct placed {
    guarded host;
    unsigned char *allocation;
    unsigned char *bytes;
} placed;

static bool on_host(const iop_context *ctx) {
    return iop_tensor_on_device(ctx, iop_tensor_1d(NULL, IOP_F32, 0)).device_kind == IOP_DEVICE_HOST;
}

static size_t lead_of(const guarded *host) {
    return MARGIN + (uintptr_t)host->bytes % MARGIN;
}

static void copy_and_wait(iop_context *ctx, void *destination, const void *source, size_t bytes, int32_t kind) {
    EXPECT_OK(iop_device_copy(ctx, destination, source, bytes, kind, NULL));
    EXPECT_OK(iop_stream_synchronize(ctx, NULL));
}

static placed place(iop_context *ctx, guarded host) {
    if (on_host(ctx)) return (placed){host, NULL, host.bytes};
    const size_t lead = lead_of(&host), total = lead + host.size + MARGIN;
    unsigned char *image = memset(zeroed(total, 1), POISON, total);
    memcpy(image + lead, host.bytes, host.size);
    void *allocation = NULL;
    EXPECT_OK(iop_device_alloc(ctx, total, &allocation));
    copy_and_wait(ctx, allocation, image, total, IOP_COPY_TO_DEVICE);
    free(image);
    return (placed){host, allocation, (unsigned char *)allocation + lead};
}

static void fetch(iop_context *ctx, const placed *buffer) {
    bool intact = guarded_slack_is_intact(&buffer->host);
    if (buffer->allocation) {
        const size_t lead = lead_of(&buffer->host), size = buffer->host.size;
        unsigned char *image = zeroed(lead + size + MARGIN, 1);
        copy_and_wait(ctx, image, buffer->allocation, lead + size + MARGIN, IOP_COPY_TO_HOST);
        memcpy(buffer->host.bytes, image + lead, size);
        intact = is_poison(image, lead) && is_poison(image + lead + size, MARGIN);
        free(image);
        iop_device_free(ctx, buffer->allocation);
    }
    EXPECT(intact, "memory beside a buffer of %zu bytes was written", buffer->host.size);
}

static iop_status query_and_run(test_call *call, iop_context *ctx, const iop_thread_pool *pool) {
    iop_exec exec = {.struct_size = sizeof exec, .pool = pool};
    iop_op_info info = {.struct_size = sizeof info};
    iop_status status = iop_operator_query(ctx, call->op, &call->args, &exec, &info);
    if (status != IOP_OK) return status;

    /* One byte past a boundary wastes the most on alignment; the slack then shows an overrun before the guard does. */
    const size_t spare =
        one_in(&call->rng, 2) ? 0 : (IOP_WORKSPACE_ALIGNMENT - 1 - info.workspace_size) % IOP_WORKSPACE_ALIGNMENT;
    placed workspace = place(ctx, guarded_alloc(info.workspace_size + spare, GUARD_AFTER));
    exec.workspace = workspace.bytes;
    exec.workspace_size = info.workspace_size;
    status = iop_operator_run(ctx, call->op, &call->args, &exec);
    if (status == IOP_OK && strcmp(iop_last_kernel(), info.kernel) != 0)
        EXPECT(!on_host(ctx), "%s ran, but the query named %s", iop_last_kernel(), info.kernel);
    if (status == IOP_OK) status = iop_stream_synchronize(ctx, NULL);
    fetch(ctx, &workspace);
    EXPECT(is_poison(workspace.host.bytes + info.workspace_size, spare), "the workspace was overrun");
    guarded_free(&workspace.host);
    return status;
}

static iop_status run_with_handles(test_call *call, iop_context *ctx, const iop_thread_pool *pool) {
    iop_tensor *handles[MAX_HANDLES];
    void *memory[MAX_HANDLES] = {0};
    int count = 0;
    iop_status status = IOP_OK;
    FOR_EACH_ARG(index, call->op) {
        const iop_arg *arg = iop_operator_arg_at(call->op, index);
        if (call->weights == WEIGHTS_STORED || arg->kind != IOP_ARG_WEIGHT || !call_tensor_at(call, index)) continue;
        EXPECT(count < MAX_HANDLES, "a call has more than %d weights", MAX_HANDLES);
        handles[count] = call_tensor_at(call, index);
        if (status == IOP_OK) status = replace_with_handle(call, ctx, arg->name, &memory[count]);
        count++;
    }
    if (status == IOP_OK) status = query_and_run(call, ctx, pool);
    while (count-- > 0) {
        iop_weight_release(ctx, handles[count]);
        iop_device_free(ctx, memory[count]);
    }
    return status;
}

iop_status call_execute(test_call *call, iop_context *ctx, const iop_thread_pool *pool) {
    const int count = call->buffer_count;
    placed buffers[MAX_CALL_BUFFERS];
    unsigned char *bases[MAX_CALL_BUFFERS] = {0};
    for (int i = 0; i < count; i++) {
        buffers[i] = place(ctx, call->buffers[i]);
        bases[i] = buffers[i].bytes;
    }
    test_call moved = *call;
    call_rebase(&moved, bases);
    FOR_EACH_ARG(index, call->op) {
        iop_tensor *tensor = call_tensor_at(&moved, index);
        const bool stays = iop_operator_arg_at(call->op, index)->flags & IOP_ARG_ON_HOST;
        if (tensor && !on_host(ctx))
            *tensor = stays ? *call_tensor_at(call, index) : iop_tensor_on_device(ctx, *tensor);
    }
    const iop_status status = run_with_handles(&moved, ctx, pool);
    for (int i = 0; i < count; i++)
        fetch(ctx, &buffers[i]);
    return status;
}

void call_result(const test_call *call, iop_context *ctx, const iop_thread_pool *pool, test_call *result) {
    call_clone(call, result);
    const iop_status status = call_execute(result, ctx, pool);
    if (status != IOP_OK) call_print(call);
    EXPECT_OK(status);
}

iop_status compare_with_reference(const test_call *call, iop_context *reference, iop_context *ctx, match how) {
    test_call stored = *call, want, got;
    stored.weights = WEIGHTS_STORED;
    call_result(&stored, reference, NULL, &want);
    call_clone(call, &got);
    const iop_status status = call_execute(&got, ctx, NULL);
    if (status != IOP_ERR_UNSUPPORTED) {
        if (status != IOP_OK) call_print(call);
        EXPECT_OK(status);
        expect_agreement(call, &want, &got, how);
    }
    call_free(&want);
    call_free(&got);
    return status;
}
