#include "resident.h"

#include <stdlib.h>

static bool is_weight(const test_call *call, int32_t index) {
    return iop_operator_arg_at(call->op, index)->kind == IOP_ARG_WEIGHT && call_tensor_at(call, index);
}

static bool holds_weight(const test_call *call, const guarded *buffer) {
    FOR_EACH_ARG(index, call->op) {
        if (is_weight(call, index) &&
            (uintptr_t)call_tensor_at(call, index)->data - (uintptr_t)buffer->bytes < buffer->size)
            return true;
    }
    return false;
}

static iop_tensor packed(iop_context *ctx, iop_tensor weight) {
    const iop_weight_part part = {.struct_size = sizeof part, .weight = weight};
    const iop_pack_args args = {.struct_size = sizeof args, .parts = &part, .part_count = 1};
    iop_tensor handle;
    EXPECT_OK(iop_pack(ctx, &args, NULL, &handle));
    return handle;
}

void make_resident(resident *r, iop_context *ctx, const test_call *source) {
    *r = (resident){.ctx = ctx, .source = source, .call = *source};
    unsigned char *bases[MAX_CALL_BUFFERS] = {0};
    for (int i = 0; i < source->buffer_count; i++) {
        void *memory = NULL;
        if (!holds_weight(source, &source->buffers[i]))
            EXPECT_OK(iop_device_alloc(ctx, source->buffers[i].size, &memory));
        r->buffers[i] = memory;
        bases[i] = memory ? memory : source->buffers[i].bytes;
    }
    call_rebase(&r->call, bases);
    FOR_EACH_ARG(index, source->op) {
        iop_tensor *tensor = call_tensor_at(&r->call, index);
        if (!tensor) continue;
        if (iop_operator_arg_at(source->op, index)->flags & IOP_ARG_ON_HOST)
            *tensor = *call_tensor_at(source, index);
        else
            *tensor = is_weight(source, index) ? packed(ctx, *tensor) : iop_tensor_on_device(ctx, *tensor);
    }
    refresh_resident(r);
}

void release_resident(resident *r) {
    FOR_EACH_ARG(index, r->call.op) {
        if (is_weight(&r->call, index)) iop_weight_release(r->ctx, call_tensor_at(&r->call, index));
    }
    for (int i = 0; i < r->source->buffer_count; i++)
        iop_device_free(r->ctx, r->buffers[i]);
}

void refresh_resident(const resident *r) {
    for (int i = 0; i < r->source->buffer_count; i++) {
        const guarded *host = &r->source->buffers[i];
        if (r->buffers[i])
            EXPECT_OK(iop_device_copy(r->ctx, r->buffers[i], host->bytes, host->size, IOP_COPY_TO_DEVICE, NULL));
    }
    EXPECT_OK(iop_stream_synchronize(r->ctx, NULL));
}

iop_status run_resident(const resident *r) {
    return iop_operator_run(r->ctx, r->call.op, &r->call.args, NULL);
}

uint64_t resident_digest(const resident *r) {
    rng hash = {0};
    for (int i = 0; i < r->source->buffer_count; i++) {
        if (!r->buffers[i]) continue;
        const size_t size = r->source->buffers[i].size, count = size / sizeof(uint64_t) + 1;
        uint64_t *words = zeroed(count, sizeof *words);
        EXPECT_OK(iop_device_copy(r->ctx, words, r->buffers[i], size, IOP_COPY_TO_HOST, NULL));
        EXPECT_OK(iop_stream_synchronize(r->ctx, NULL));
        for (size_t word = 0; word < count; word++)
            hash.state = random_bits(&hash) ^ words[word];
        free(words);
    }
    return hash.state;
}
