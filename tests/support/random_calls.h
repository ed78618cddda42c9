/* Random valid calls of every operator, over all of its types and options. In one build, a seed fixes the call. */
#ifndef TEST_RANDOM_CALLS_H
#define TEST_RANDOM_CALLS_H

#include "tensors.h"

typedef enum call_traits {
    CALL_LARGE = 1,     /* enough work to split among threads */
    CALL_QUANTIZED = 2, /* weights may have any format */
    CALL_WITH_NAN = 4,  /* one row of an input is NaN */
    CALL_GROWING = 8    /* attention is causal, so its sequences could be run in chunks */
} call_traits;

/* `traits` is a set of call_traits. Free the call with call_free. */
void random_call(test_call *call, const char *op, uint64_t seed, unsigned traits);

#endif
