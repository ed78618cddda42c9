/* device.h: checks the arguments and passes them to the backend's device. */
#include "graph.h"
#include "host_device.h"

static iop_status enter(const char *function, const iop_context *ctx, const char *name, const void *required) {
    iop_enter(function);
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_REQUIRE(required, "%s is NULL", name);
    return IOP_OK;
}

/* The same for work that no graph can hold. Replaces a NULL stream with the context's own. */
static iop_status enter_stream(const char *function, iop_context *ctx, const char *name, const void *required,
                               void **stream) {
    IOP_TRY(enter(function, ctx, name, required));
    *stream = iop_stream_or_own(ctx, *stream);
    return iop_expect_no_capture(ctx, *stream);
}

iop_tensor iop_tensor_on_device(const iop_context *ctx, iop_tensor tensor) {
    if (ctx && iop_present(&tensor)) {
        tensor.device_kind = (int32_t)ctx->backend.device_kind;
        tensor.device_index = ctx->device_index;
    }
    return tensor;
}

iop_status iop_device_alloc(iop_context *ctx, size_t bytes, void **memory) {
    IOP_TRY(enter("device_alloc", ctx, "memory", memory));
    *memory = NULL;
    return bytes ? ctx->device->alloc(ctx->instance.state, bytes, memory) : IOP_OK;
}

void iop_device_free(iop_context *ctx, void *memory) {
    if (ctx && memory) ctx->device->free(ctx->instance.state, memory);
}

iop_status iop_pinned_alloc(iop_context *ctx, size_t bytes, void **memory) {
    IOP_TRY(enter("pinned_alloc", ctx, "memory", memory));
    *memory = NULL;
    if (bytes == 0) return IOP_OK;
    return (ctx->device->pinned_alloc ? ctx->device->pinned_alloc : iop_host_device.alloc)(ctx->instance.state, bytes,
                                                                                           memory);
}

void iop_pinned_free(iop_context *ctx, void *memory) {
    if (!ctx || !memory) return;
    (ctx->device->pinned_free ? ctx->device->pinned_free : iop_host_device.free)(ctx->instance.state, memory);
}

iop_status iop_device_copy(iop_context *ctx, void *destination, const void *source, size_t bytes, int32_t kind,
                           void *stream) {
    IOP_TRY(enter("device_copy", ctx, "ctx", ctx));
    IOP_REQUIRE(kind >= IOP_COPY_TO_DEVICE && kind <= IOP_COPY_ON_DEVICE, "kind is %d, expected an iop_copy_kind",
                kind);
    if (bytes == 0) return IOP_OK;
    IOP_REQUIRE(destination, "destination is NULL");
    IOP_REQUIRE(source, "source is NULL");
    stream = iop_stream_or_own(ctx, stream);
    if (iop_is_capturing(ctx, stream))
        return iop_capture_copy(ctx, &(iop_copy){destination, source, bytes, kind}, stream);
    return ctx->device->copy(ctx->instance.state, destination, source, bytes, kind, stream);
}

iop_status iop_stream_create(iop_context *ctx, void **stream) {
    IOP_TRY(enter("stream_create", ctx, "stream", stream));
    *stream = NULL;
    return ctx->device->stream_create(ctx->instance.state, stream);
}

void iop_stream_destroy(iop_context *ctx, void *stream) {
    if (!ctx || !stream) return;
    iop_graph_destroy(ctx, iop_close_capture(ctx, stream));
    ctx->device->stream_destroy(ctx->instance.state, stream);
}

iop_status iop_stream_synchronize(iop_context *ctx, void *stream) {
    IOP_TRY(enter_stream("stream_synchronize", ctx, "ctx", ctx, &stream));
    return ctx->device->synchronize(ctx->instance.state, stream);
}

iop_status iop_event_create(iop_context *ctx, void **event) {
    IOP_TRY(enter("event_create", ctx, "event", event));
    *event = NULL;
    return ctx->device->event_create(ctx->instance.state, event);
}

void iop_event_destroy(iop_context *ctx, void *event) {
    if (ctx && event) ctx->device->event_destroy(ctx->instance.state, event);
}

iop_status iop_event_record(iop_context *ctx, void *event, void *stream) {
    IOP_TRY(enter_stream("event_record", ctx, "event", event, &stream));
    return ctx->device->event_record(ctx->instance.state, event, stream);
}

iop_status iop_stream_wait_event(iop_context *ctx, void *stream, void *event) {
    IOP_TRY(enter_stream("stream_wait_event", ctx, "event", event, &stream));
    return ctx->device->stream_wait_event(ctx->instance.state, stream, event);
}

iop_status iop_event_elapsed(iop_context *ctx, void *start, void *end, double *seconds) {
    IOP_TRY(enter("event_elapsed", ctx, "seconds", seconds));
    IOP_REQUIRE(start && end, "%s is NULL", start ? "end" : "start");
    return ctx->device->event_elapsed(ctx->instance.state, start, end, seconds);
}
