/* Loading and registering backends, and the library's half of running on a device (see mock_plugin.c). */
#include <stdlib.h>
#include <unistd.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"

static iop_status try_backend(const char *name, int32_t device_index) {
    const iop_context_options options = {.struct_size = sizeof options, .backend = name, .device_index = device_index};
    iop_context *ctx = NULL;
    const iop_status status = iop_context_create(&options, &ctx);
    iop_context_destroy(ctx);
    return status;
}

static iop_context *open_mock(void) {
    setenv("IOP_PLUGIN_PATH", "/nowhere::" PLUGIN_FOLDER, 1);
    return context_like(&(test_env){.backend = "mock"}, (iop_context_options){.device_index = 1});
}

/* This comes first, because a plug-in stays loaded. */
static void plugin_loads_only_from_its_path(const test_env *env) {
    (void)env;
    assert_int_equal(chdir(PLUGIN_FOLDER), 0);
    unsetenv("IOP_PLUGIN_PATH");
    EXPECT_REFUSED(try_backend("mock", 0), IOP_ERR_NOT_FOUND, "libinferop-mock.so", "IOP_PLUGIN_PATH");
    setenv("IOP_PLUGIN_PATH", ".::../plugins", 1);
    EXPECT_REFUSED(try_backend("mock", 0), IOP_ERR_NOT_FOUND, "mock");

    iop_context *ctx = open_mock();
    iop_context_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_context_get_info(ctx, &info));
    assert_string_equal(info.device_name, "pretend device");
    assert_true(info.device_kind == IOP_DEVICE_OTHER && info.device_index == 1);
    iop_context_destroy(ctx);
    EXPECT_REFUSED(try_backend("mock", 2), IOP_ERR_NOT_FOUND, "no device 2");
    EXPECT_REFUSED(try_backend("otherabi", 0), IOP_ERR_UNSUPPORTED, "otherabi", "ABI");
}

static void device_gives_the_same_bits(const test_env *env) {
    iop_context *mock = open_mock();
    const bool lacking = strcmp(env->op, "scale_add") == 0;
    FOR_EACH_SEED(seed, 10) {
        test_call call;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        const iop_status status = compare_with_reference(&call, env->reference, mock, MATCH_BITS);
        if (lacking)
            EXPECT_REFUSED(status, IOP_ERR_UNSUPPORTED, "scale_add", "mock");
        else
            EXPECT_OK(status);
        call_free(&call);
    }
    iop_context_destroy(mock);
}

static void host_weights_are_uploaded_only_by_pack(const test_env *env) {
    iop_context *mock = open_mock();
    float x[] = {1, 10}, weight[] = {1, 2, 3, 4}, out[2] = {0}, back[4] = {0};
    float *memory = NULL;
    EXPECT_OK(iop_device_alloc(mock, sizeof x + sizeof out, (void **)&memory));
    EXPECT_OK(iop_device_copy(mock, memory, x, sizeof x, IOP_COPY_TO_DEVICE, NULL));
    iop_linear_args a = {.struct_size = sizeof a,
                         .x = iop_tensor_on_device(mock, F32(memory, 1, 2)),
                         .weight = F32(weight, 2, 2),
                         .out = iop_tensor_on_device(mock, F32(memory + 2, 1, 2))};
    EXPECT_REFUSED(iop_linear(mock, &a, NULL), IOP_ERR_INVALID, "weight", "host");
    EXPECT_REFUSED(iop_linear(env->ctx, &a, NULL), IOP_ERR_INVALID, "x is on device");

    iop_weight_part part = {.struct_size = sizeof part, .weight = a.weight};
    iop_pack_args pack = {.struct_size = sizeof pack, .parts = &part, .part_count = 1, .borrow = 1};
    EXPECT_REFUSED(iop_pack(mock, &pack, NULL, &a.weight), IOP_ERR_INVALID, "parts[0].weight", "host");
    pack.borrow = 0;
    EXPECT_OK(iop_pack(mock, &pack, NULL, &a.weight));
    EXPECT_OK(iop_linear(mock, &a, NULL));
    EXPECT_OK(iop_device_copy(mock, out, memory + 2, sizeof out, IOP_COPY_TO_HOST, NULL));
    assert_true(out[0] == 21 && out[1] == 43);
    part.weight.data = back;
    EXPECT_OK(iop_unpack(mock, &a.weight, 0, &part, NULL));
    assert_memory_equal(back, weight, sizeof back);

    a.x.device_index = 0;
    EXPECT_REFUSED(iop_linear(mock, &a, NULL), IOP_ERR_INVALID, "x", "other:0", "other:1");
    iop_weight_release(mock, &a.weight);
    iop_device_free(mock, memory);
    iop_context_destroy(mock);
}

static void rope_table_is_uploaded(const test_env *env) {
    iop_context *mock = open_mock();
    iop_rope_config config = {.struct_size = sizeof config, .json = "{}", .head_size = 8, .max_positions = 5};
    iop_rope_table on_host = {.struct_size = sizeof on_host}, on_device = on_host;
    float fetched[5 * 8];
    EXPECT_OK(iop_rope_table_create(env->ctx, &config, &on_host));
    EXPECT_OK(iop_rope_table_create(mock, &config, &on_device));
    assert_int_equal(on_device.cos_sin_table.device_kind, IOP_DEVICE_OTHER);
    EXPECT_OK(iop_device_copy(mock, fetched, on_device.cos_sin_table.data, sizeof fetched, IOP_COPY_TO_HOST, NULL));
    assert_memory_equal(fetched, on_host.cos_sin_table.data, sizeof fetched);
    iop_rope_table_release(env->ctx, &on_host);
    iop_rope_table_release(mock, &on_device);

    config.max_positions = 1 << 30;
    EXPECT_REFUSED(iop_rope_table_create(mock, &config, &on_device), IOP_ERR_NO_MEMORY, "max_positions");
    iop_context_destroy(mock);
}

static iop_backend linked;

static const iop_backend *linked_entry(const iop_host *host) {
    if (linked.name) return &linked;
    host->fail(IOP_ERR_BACKEND, "the driver is %s", "asleep");
    return NULL;
}

static void linked_backends_are_checked(const test_env *env) {
    static const iop_backend_op half_an_operator = {.name = "rope"};
    (void)env;
    EXPECT_REFUSED(iop_backend_register(linked_entry), IOP_ERR_BACKEND, "the driver is asleep");
    linked = (iop_backend){.struct_size = sizeof linked, .abi = IOP_BACKEND_ABI, .name = "cpu"};
    EXPECT_REFUSED(iop_backend_register(linked_entry), IOP_ERR_INVALID, "already", "cpu");
    linked.name = "linked";
    linked.ops = &half_an_operator;
    linked.op_count = 1;
    EXPECT_REFUSED(iop_backend_register(linked_entry), IOP_ERR_INVALID, "linked", "rope");
    linked.op_count = 0;
    EXPECT_OK(iop_backend_register(linked_entry));
    EXPECT_OK(iop_backend_register(linked_entry));
    EXPECT_OK(try_backend("linked", 0));
    int listed = 0;
    for (int32_t i = 0; iop_backend_name(i); i++)
        listed += strcmp(iop_backend_name(i), "linked") == 0;
    assert_int_equal(listed, 1);
}

int main(int argc, char **argv) {
    ADD_TEST(plugin_loads_only_from_its_path, ON_REFERENCE);
    ADD_TEST_FOR_EACH(device_gives_the_same_bits, ON_REFERENCE, all_operators);
    ADD_TEST(host_weights_are_uploaded_only_by_pack, ON_REFERENCE);
    ADD_TEST(rope_table_is_uploaded, ON_REFERENCE);
    ADD_TEST(linked_backends_are_checked, ON_REFERENCE);
    return suite_run(argc, argv);
}
