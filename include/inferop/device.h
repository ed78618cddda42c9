/* Memory, streams and events of a context's device. They work on host backends too, where memory is ordinary and all
 * work is done when its call returns, so that a program is written once. A NULL stream is the context's own. */
#ifndef INFEROP_DEVICE_H
#define INFEROP_DEVICE_H

#include "context.h"

typedef enum iop_copy_kind { IOP_COPY_TO_DEVICE = 1, IOP_COPY_TO_HOST = 2, IOP_COPY_ON_DEVICE = 3 } iop_copy_kind;

/* Marks a tensor as lying on the context's device. Nothing is copied. */
IOP_API iop_tensor iop_tensor_on_device(const iop_context *ctx, iop_tensor tensor);

/* The memory is aligned to at least 64 bytes. Zero bytes give NULL. */
IOP_API iop_status iop_device_alloc(iop_context *ctx, size_t bytes, void **memory);

/* NULL is allowed. Waits for work that still uses the memory. */
IOP_API void iop_device_free(iop_context *ctx, void *memory);

/* Memory on the host that the device can copy from and to while the host goes on; ordinary memory where a backend has
 * none such. It is aligned like the device's. Free it only once its copies have finished. */
IOP_API iop_status iop_pinned_alloc(iop_context *ctx, size_t bytes, void **memory);
IOP_API void iop_pinned_free(iop_context *ctx, void *memory);

/* Queues a copy; `kind` is an iop_copy_kind. Leave the host's side alone until the stream is synchronised. */
IOP_API iop_status iop_device_copy(iop_context *ctx, void *destination, const void *source, size_t bytes, int32_t kind,
                                   void *stream);

IOP_API iop_status iop_stream_create(iop_context *ctx, void **stream);
IOP_API void iop_stream_destroy(iop_context *ctx, void *stream);

/* Waits for the stream. A device cannot refuse a bad index when the call is made: it skips the access, and the
 * context's next synchronisation returns IOP_ERR_INVALID and names it. That call's outputs are then unspecified. */
IOP_API iop_status iop_stream_synchronize(iop_context *ctx, void *stream);

IOP_API iop_status iop_event_create(iop_context *ctx, void **event);
IOP_API void iop_event_destroy(iop_context *ctx, void *event);
IOP_API iop_status iop_event_record(iop_context *ctx, void *event, void *stream);

/* Makes later work on `stream` wait for the event. */
IOP_API iop_status iop_stream_wait_event(iop_context *ctx, void *stream, void *event);

/* Waits for `end` and gives the time between the two recorded events. */
IOP_API iop_status iop_event_elapsed(iop_context *ctx, void *start, void *end, double *seconds);

#endif
