/* Random calls within the vendors' limits, which a backend must therefore run. */
#ifndef TEST_DEVICES_VENDOR_CALLS_H
#define TEST_DEVICES_VENDOR_CALLS_H

#include "stubs.h"

/* A call of s->op. The seeds take an operator's main forms in turn. With `small` it has as little work as may be. */
void vendor_call(test_call *call, const stub *s, uint64_t seed, bool small);

#endif
