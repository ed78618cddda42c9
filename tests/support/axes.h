/* Cutting a call down along a dimension that its operator's documented shapes name, such as T or Hkv. */
#ifndef TEST_AXES_H
#define TEST_AXES_H

#include "call.h"

/* The size of that dimension; 0 if no argument has it. "T" also stands for M and for the first of leading axes. */
int64_t dimension_size(const test_call *call, const char *name);

/* A call on a range of the dimension. It shares the memory of `call`, so it must not be freed. */
test_call slice_dimension(const test_call *call, const char *name, int64_t start, int64_t count);

/* The same with any size, for queries only. */
test_call resize_dimension(const test_call *call, const char *name, int64_t size);

#endif
