/* The arithmetic that both stubs need, in f32 or wider. Each comment lists a task's tensors, then its scalars. Inputs
 * of the elementwise kernels are broadcast. */
#ifndef IOP_STUB_KERNELS_H
#define IOP_STUB_KERNELS_H

#include "accelerator/stub/device.h"

/* Dense, and of this type and shape. */
bool stub_is_exactly(const iop_tensor *tensor, int32_t dtype, acc_shape shape);

/* Wide enough for every i64. */
typedef long double stub_value;

stub_value stub_get(const iop_tensor *tensor, int64_t offset);
void stub_set(const iop_tensor *tensor, int64_t offset, stub_value value);

/* t[0] = rule(t[0], t[1], ...), for up to three inputs. */
typedef stub_value stub_rule(const stub_task *task, const stub_value *values);
const char *stub_map(const stub_task *task, const iop_tensor *t, stub_rule *rule);

/* `count` consecutive values as f32. */
void stub_read_row(const iop_tensor *tensor, int64_t offset, int64_t count, float *row);
float stub_dot(const float *a, const float *b, int64_t count);

stub_kernel stub_copy;        /* to, from */
stub_kernel stub_fill;        /* x, and a mask if not everywhere; floats[0] */
stub_kernel stub_count_up;    /* out; ints: start, step */
stub_kernel stub_clamp;       /* out, x; ints: low, high */
stub_kernel stub_differ;      /* mask, a, b */
stub_kernel stub_add;         /* out, a, b; floats[0] times b */
stub_kernel stub_any;         /* out, mask */
stub_kernel stub_select_rows; /* out, table, rows; all dense */
stub_kernel stub_multiply;    /* out [H, M, N], x [H, M, K], weight [H, N, K] */
stub_kernel stub_rotate;      /* out, x [T, H, R], cos, sin [T, R]; ints[0]: iop_rope_style */

/* Caches are [blocks, block_size, pieces, width], with any strides; a slot's pieces, one after another, hold its heads.
 * k, v [T, ...] dense, slots, k_cache, v_cache; ints[0]: whether a negative slot is skipped rather than a fault. */
stub_kernel stub_write_cache;

/* Tensors as below. values: the entries' running totals of rows, then each one's keys. ints: key heads, causal;
 * floats[0]: scale. Without a table the one block holds each entry's keys in turn. A mask says which keys are hidden.
 */
enum {
    STUB_Q,
    STUB_Q_ROPE,
    STUB_K,
    STUB_K_ROPE,
    STUB_V,
    STUB_TABLE,
    STUB_MASK,
    STUB_OUT,
    STUB_LSE,
    STUB_ATTENTION_TENSORS
};
stub_kernel stub_attend;

#endif
