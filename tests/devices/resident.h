/* A test_call whose tensors stay on the device, so that it can be run again and again, or captured. */
#ifndef TEST_DEVICES_RESIDENT_H
#define TEST_DEVICES_RESIDENT_H

#include "support/call.h"

typedef struct resident {
    iop_context *ctx;
    const test_call *source; /* keeps the host's lengths */
    test_call call;          /* its arguments point to the device, and its weights are packed */
    unsigned char *buffers[MAX_CALL_BUFFERS];
} resident;

void make_resident(resident *r, iop_context *ctx, const test_call *source);
void release_resident(resident *r);

/* Sends the source's buffers again, but for the weights, and waits. */
void refresh_resident(const resident *r);

iop_status run_resident(const resident *r);

/* The bytes of every buffer but the weights, as a hash. */
uint64_t resident_digest(const resident *r);

#endif
