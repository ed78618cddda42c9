/* Short forms for tests that spell out their tensors. */
#ifndef TEST_LITERALS_H
#define TEST_LITERALS_H

#include "suite.h"
#include "tensors.h"

static inline iop_tensor dense_view(const void *data, int32_t dtype, shape s) {
    return iop_tensor_nd(data, dtype, s.rank, s.sizes, NULL);
}

#define VIEW(data, dtype, ...) dense_view(data, dtype, SHAPE(__VA_ARGS__))
#define F32(data, ...) VIEW(data, IOP_F32, __VA_ARGS__)

/* Lists of values, which last until the end of the enclosing block. */
#define LIST(type, dtype, ...) iop_tensor_1d((type[]){__VA_ARGS__}, dtype, sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define INDICES(...) LIST(int32_t, IOP_I32, __VA_ARGS__)
#define FLOATS(...) LIST(float, IOP_F32, __VA_ARGS__)

/* The list as that many rows. */
#define ROWS(count, list) iop_tensor_split(list, 0, count)

static inline void fill_floats(float *values, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

#endif
