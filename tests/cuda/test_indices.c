/* A bad index touches nothing outside its tensors, and the next synchronisation names it. */
#include <stdio.h>

#include "attention_cases.h"
#include "gpu_suite.h"

static iop_status status_on(const test_call *call, iop_context *ctx) {
    test_call copy;
    call_clone(call, &copy);
    copy.weights = WEIGHTS_STORED;
    const iop_status status = call_execute(&copy, ctx, NULL);
    call_free(&copy);
    return status;
}

static int64_t spoilt_value(rng *r, const iop_tensor *indices, int64_t good) {
    if (indices->dtype == IOP_I64 && one_in(r, 4)) return good + (INT64_C(1) << 32);
    if (one_in(r, 2) && good < INT32_MAX / 2) return good + random_size(r, 100);
    return RANDOM_CHOICE(r, -1, -2, INT32_MIN, INT32_MAX, 1000003);
}

/* Changes one index. The GPU must object exactly if the host does, and name the argument. Returns whether both did. */
static bool objects_like_the_host(test_call *call, const iop_arg *arg, const iop_tensor *indices) {
    rng *r = &call->rng;
    const int64_t offset = iop_row_offset(indices, random_int(r, 0, iop_row_count(indices) - 1)) +
                           random_size(r, iop_row_length(indices)) - 1;
    const int64_t good = iop_index_at(indices, offset), bad = spoilt_value(r, indices, good);
    set_integer(indices, offset, bad);
    const iop_status expected = status_on(call, reference);
    char hosts_error[512], value[32];
    (void)snprintf(hosts_error, sizeof hosts_error, "%s", expected == IOP_OK ? "no error" : iop_last_error());
    (void)snprintf(value, sizeof value, " is %" PRId64 ",", bad);
    const iop_status status = status_on(call, gpu);
    set_integer(indices, offset, good);

    /* The host checks all of a map, and the device the entries that it uses. */
    if (status == IOP_OK && strcmp(arg->name, "expert_map") == 0) return false;
    EXPECT(status == expected, "with %s%s the host says: %s; the GPU: %s", arg->name, value, hosts_error,
           status == IOP_OK ? "no error" : iop_last_error());
    if (status == IOP_OK) return false;
    EXPECT_REFUSED(status, IOP_ERR_INVALID, call->op->name, " is ", "expected");
    /* A changed length may instead bring another bad index into use, or make its neighbour the bad one. */
    if (!strstr(arg->name, "_starts") && !strstr(arg->name, "_lens"))
        EXPECT_REFUSED(status, IOP_ERR_INVALID, arg->name, value);
    EXPECT_OK(iop_stream_synchronize(gpu, NULL));
    return true;
}

/* Returns how many objections there were. */
static int spoil_each_index(test_call *call, int rounds) {
    int objections = 0;
    FOR_EACH_ARG(index, call->op) {
        const iop_arg *arg = iop_operator_arg_at(call->op, index);
        const iop_tensor *indices = call_tensor_at(call, index);
        if (!arg->selects || !(arg->flags & IOP_ARG_READ)) continue;
        for (int round = 0; indices && indices->data && round < rounds; round++)
            objections += objects_like_the_host(call, arg, indices);
    }
    return objections;
}

static void in_random_calls(void **state) {
    int objections = 0;
    FOR_EACH_SEED(seed, 12) {
        test_call call;
        random_call(&call, *state, seed, 0);
        objections += spoil_each_index(&call, 2);
        call_free(&call);
    }
    assert_true(objections > 0);
}

static void in_tensor_core_attention(void **state) {
    int objections = 0;
    FOR_EACH_SEED(seed, 3) {
        test_call call;
        make_attention_case(&call, *state, seed, "");
        objections += spoil_each_index(&call, 3);
        call_free(&call);
    }
    assert_true(objections > 0);
}

static void lengths_are_named_with_their_values(void **state) {
    static const struct {
        const char *argument;
        int64_t value;
        const char *message;
    } faults[] = {{"kv_lens", -7, "kv_lens[1] is -7, expected 0 to "},
                  {"kv_lens", 123456, "kv_lens[1] is 123456, expected 0 to "},
                  {"q_starts", -3, "q_starts[1] is -3, expected 0 to 5"}};
    (void)state;
    for (size_t i = 0; i < IOP_COUNT(faults); i++) {
        test_call call;
        make_attention_case(&call, &attention_cases[0], 1, "");
        set_integer(call_field(&call, faults[i].argument), 1, faults[i].value);
        EXPECT_REFUSED(status_on(&call, gpu), IOP_ERR_INVALID, "attention", faults[i].message);
        call_free(&call);
    }
}

int main(int argc, char **argv) {
    static const char *const indexed[] = {"rope",          "kv_write",   "norm_rope_cache", "cache_gather",
                                          "cache_copy",    "attention",  "gather_rows",     "mla_preprocess",
                                          "mla_attention", "moe_experts"};
    for (size_t i = 0; i < IOP_COUNT(indexed); i++)
        add_gpu_test("in_random_calls", indexed[i], in_random_calls, indexed[i]);
    for (const attention_case *c = attention_cases; c < attention_cases + attention_case_count; c++) {
        if (strcmp(c->name, "decode") == 0 || strcmp(c->name, "i8_cache") == 0 || strcmp(c->name, "mla_16_heads") == 0)
            add_gpu_test("in_tensor_core_attention", c->name, in_tensor_core_attention, c);
    }
    ADD_GPU_TEST(lengths_are_named_with_their_values);
    return run_gpu_tests(argc, argv);
}
