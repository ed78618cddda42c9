/* Runs a test_call on any context, and compares what two runs left behind. */
#ifndef TEST_EXECUTE_H
#define TEST_EXECUTE_H

#include "call.h"

/* Runs the call in place, with a poisoned workspace of exactly the queried size at an odd address. For a device, its
 * buffers are uploaded at their own alignments and fetched afterwards. `pool` may be NULL. Fails the test if
 * memory beside a buffer changed or, on the host, if the kernel that ran is not the one that the query named. */
iop_status call_execute(test_call *call, iop_context *ctx, const iop_thread_pool *pool);

/* Runs a clone, which the caller frees, and fails the test if it is refused. */
void call_result(const test_call *call, iop_context *ctx, const iop_thread_pool *pool, test_call *result);

typedef enum match { MATCH_TOLERANCE, MATCH_BITS } match;

typedef struct difference {
    char text[256];
} difference;

/* Whether `got` holds the outputs of `want`, and every other byte of `before`. Both are runs of clones of `before`. */
bool calls_agree(const test_call *before, const test_call *want, const test_call *got, match how, difference *why);

/* The same as a test, which prints the call if it fails. */
void expect_agreement(const test_call *before, const test_call *want, const test_call *got, match how);

/* Runs the call on `reference`, with its weights as stored, and on `ctx`. Returns IOP_ERR_UNSUPPORTED if `ctx` does;
 * any other refusal, or a difference, fails the test. */
iop_status compare_with_reference(const test_call *call, iop_context *reference, iop_context *ctx, match how);

/* Whether two clones hold the same bytes. */
bool same_memory(const test_call *a, const test_call *b);

#endif
