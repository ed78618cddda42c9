/* Random tensors for a call. Each fills a guarded buffer from edge to edge, with POISON in its gaps, and takes a random
 * layout: dense, or with padded, reordered or reversed outer axes. */
#ifndef TEST_TENSORS_H
#define TEST_TENSORS_H

#include "call.h"

typedef struct shape {
    int32_t rank;
    int64_t sizes[IOP_MAX_RANK];
} shape;

#define SHAPE(...) ((shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

shape shape_of(const iop_tensor *tensor);

/* Holds POISON: an output, or a cache that nothing has written. */
iop_tensor blank_tensor(test_call *call, int32_t dtype, shape s);

/* Values around 0 with this deviation; for 8-bit types they are the codes. */
iop_tensor bell_tensor(test_call *call, int32_t dtype, shape s, double deviation);
iop_tensor uniform_tensor(test_call *call, int32_t dtype, shape s, double low, double high);

/* Both ends are included. */
iop_tensor integer_tensor(test_call *call, int32_t dtype, shape s, int64_t low, int64_t high);

/* [count], of a random index type. */
iop_tensor index_list(test_call *call, const int64_t *values, int64_t count);

/* [count] distinct slots below `capacity`, with a few negative ones among them. */
iop_tensor distinct_slots(test_call *call, int64_t count, int64_t capacity);

void fill_bell(rng *r, const iop_tensor *tensor, int64_t offset, int64_t count, double deviation);
void set_integer(const iop_tensor *tensor, int64_t offset, int64_t value);

int32_t random_float_type(rng *r);
int32_t random_index_type(rng *r);
int32_t random_cache_type(rng *r);
bool is_8_bit(int32_t dtype);

/* The deviation of stored values, and the scale that brings it to 1. */
double code_deviation(int32_t dtype);

/* One of a cache's three forms of scale, or none. Scales per row are left blank. */
iop_tensor random_cache_scale(test_call *call, const iop_tensor *cache);

/* Gives one head of a slot, and its scale if that is per row, values with a deviation near 1. */
void fill_cache_row(rng *r, const iop_tensor *cache, const iop_tensor *scale, int64_t slot, int64_t head);

#endif
