/* One operator call with the memory that it owns. Everything here works through reflect.h, for any operator. */
#ifndef TEST_CALL_H
#define TEST_CALL_H

#include "expect.h"
#include "guarded.h"
#include "random.h"

enum { MAX_CALL_BUFFERS = 40 };

/* The arguments always hold weights as stored. Handles are made from them, in random parts, for each run. */
typedef enum weight_form { WEIGHTS_STORED, WEIGHTS_BORROWED, WEIGHTS_PACKED } weight_form;

typedef union any_args {
    size_t struct_size;
    iop_rope_args rope;
    iop_kv_write_args kv_write;
    iop_norm_rope_cache_args norm_rope_cache;
    iop_cache_gather_args cache_gather;
    iop_cache_copy_args cache_copy;
    iop_attention_args attention;
    iop_merge_attention_args merge_attention;
    iop_mla_preprocess_args mla_preprocess;
    iop_mla_attention_args mla_attention;
    iop_moe_route_args moe_route;
    iop_moe_experts_args moe_experts;
    iop_linear_args linear;
    iop_gather_rows_args gather_rows;
    iop_rms_norm_args rms_norm;
    iop_gated_activation_args gated_activation;
    iop_scale_add_args scale_add;
} any_args;

typedef struct test_call {
    const iop_operator *op;
    any_args args;
    rng rng;
    weight_form weights;
    int32_t dtype;    /* of the activations */
    double tolerance; /* that their type allows */
    bool dense;       /* new tensors get no gaps and no unusual strides */
    int buffer_count;
    guarded buffers[MAX_CALL_BUFFERS];
} test_call;

/* Starts a call with no arguments, and a random type of activations. */
void call_init(test_call *call, const char *op, uint64_t seed);
void call_free(test_call *call);

/* A copy with memory of its own, at the same alignments. */
void call_clone(const test_call *call, test_call *copy);

/* An argument by name; NULL if the operator has none such. */
void *call_field(const test_call *call, const char *name);

/* The tensor of argument `index`, or NULL if that is a scalar or absent. */
iop_tensor *call_tensor_at(const test_call *call, int32_t index);

#define FOR_EACH_ARG(index, op) for (int32_t index = 0; iop_operator_arg_at(op, index); (index)++)

/* Points each tensor that lies in buffer i at the same place in bases[i]. */
void call_rebase(test_call *call, unsigned char *const *bases);

/* Prints every argument that is set. */
void call_print(const test_call *call);

double dtype_tolerance(int32_t dtype);

#endif
