/* Calls whose sums are long enough for a driver to cut them, with inexact values, so that any change in their order
 * shows. random_call keeps the experts and MLA shallow, and makes a gate's logits exact. */
#ifndef TEST_DEEP_CALLS_H
#define TEST_DEEP_CALLS_H

#include "call.h"

/* Any run of this many seeds has each format of weights, stored and packed, with and without 8-bit activations. */
enum { DEEP_CALL_KINDS = 20 };

/* Ends with NULL. */
extern const char *const deep_operators[];

void deep_call(test_call *call, const char *op, uint64_t seed);

#endif
