/* The stub itself, called as CANN is. The adapter never breaks these rules, so only this shows that the stub would
 * tell. */
#include "ascend/ascend.h"
#include "stubs.h"

static cann_api api;

#define FIND(name) find_function(s.library, #name, &api.name);
#define FIND_FUNCTION(result, name, ...) FIND(name)
#define FIND_OPERATOR(name, ...) FIND(aclnn##name##GetWorkspaceSize) FIND(aclnn##name)

static stub open_cann(void) {
    const stub s = open_stub("ascend-stub");
    CANN_FUNCTIONS(FIND_FUNCTION)
    CANN_OPERATORS(FIND_OPERATOR)
    return s;
}

static aclTensor *describe(void *data, int dtype, shape s) {
    const iop_tensor view = dense_view(data, IOP_F32, s);
    return api.aclCreateTensor(s.sizes, (uint64_t)s.rank, dtype, view.strides, 0, ACL_FORMAT_ND, s.sizes,
                               (uint64_t)s.rank, data);
}

/* The first step's status for one packed sequence of a paged cache. */
static int plan_attention(int dtype, int64_t size, int64_t block_size, int64_t keys, bool with_mask) {
    const int64_t queries = 2;
    aclTensor *q = describe(NULL, dtype, SHAPE(queries, 2, size)), *table = describe(NULL, ACL_INT32, SHAPE(1, 8));
    aclTensor *mask = describe(NULL, ACL_BOOL, SHAPE(ACL_CAUSAL_MASK_SIZE, ACL_CAUSAL_MASK_SIZE));
    const aclTensor *cache = describe(NULL, dtype, SHAPE(2, block_size, size));
    aclTensorList *caches = api.aclCreateTensorList(&cache, 1);
    aclIntArray *q_lens = api.aclCreateIntArray(&queries, 1), *kv_lens = api.aclCreateIntArray(&keys, 1);
    uint64_t workspace_size;
    aclOpExecutor *executor = NULL;
    char layout[] = "TND";
    const int code = api.aclnnFusedInferAttentionScoreV3GetWorkspaceSize(
        q, caches, caches, NULL, with_mask ? mask : NULL, q_lens, kv_lens, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
        table, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 2, 1, INT32_MAX, INT32_MAX,
        layout, 1, ACL_SPARSE_CAUSAL, 0, block_size, 0, false, 0, 0, q, NULL, &workspace_size, &executor);
    api.aclDestroyAclOpExecutor(executor);
    api.aclDestroyTensor(q);
    api.aclDestroyTensor(table);
    api.aclDestroyTensor(mask);
    api.aclDestroyTensorList(caches);
    api.aclDestroyIntArray(q_lens);
    api.aclDestroyIntArray(kv_lens);
    return code;
}

static void attention_keeps_to_its_limits(const test_env *env) {
    (void)env;
    stub s = open_cann();
    assert_int_equal(plan_attention(ACL_BF16, 128, 128, 256, true), 0);
    assert_int_equal(plan_attention(ACL_FLOAT, 128, 128, 256, true), ACLNN_ERR_PARAM_INVALID);
    assert_int_equal(plan_attention(ACL_BF16, 72, 128, 256, true), ACLNN_ERR_PARAM_INVALID);
    assert_int_equal(plan_attention(ACL_BF16, 272, 128, 256, true), ACLNN_ERR_PARAM_INVALID);
    assert_int_equal(plan_attention(ACL_BF16, 128, 16, 16, true), ACLNN_ERR_PARAM_INVALID);
    assert_int_equal(plan_attention(ACL_BF16, 128, 128, 257, true), ACLNN_ERR_PARAM_INVALID);
    assert_int_equal(plan_attention(ACL_BF16, 128, 128, 1, true), ACLNN_ERR_PARAM_INVALID);
    assert_int_equal(plan_attention(ACL_BF16, 128, 128, 256, false), ACLNN_ERR_PARAM_INVALID);
    close_stub(&s);
}

/* Queues a fill of `count` values at `data`, with this much less workspace than it asks for. */
static int fill(void *data, int64_t count, void *workspace, uint64_t withheld, void *stream) {
    aclTensor *x = describe(data, ACL_FLOAT, SHAPE(count));
    aclScalar *value = api.aclCreateScalar(&(float){1}, ACL_FLOAT);
    uint64_t size;
    aclOpExecutor *executor;
    assert_int_equal(api.aclnnInplaceFillScalarGetWorkspaceSize(x, value, &size, &executor), 0);
    api.aclDestroyTensor(x);
    api.aclDestroyScalar(value);
    return api.aclnnInplaceFillScalar(workspace, size - withheld, executor, stream);
}

static void kernels_need_device_memory(const test_env *env) {
    (void)env;
    stub s = open_cann();
    static float host[1024];
    void *memory, *workspace;
    EXPECT_OK(iop_device_alloc(s.ctx, 16, &memory));
    EXPECT_OK(iop_device_alloc(s.ctx, sizeof host, &workspace));
    assert_int_not_equal(fill(memory, 4, workspace, 1, NULL), 0);
    assert_int_not_equal(fill(memory, 4, host, 0, NULL), 0);
    assert_int_equal(fill(memory, 5, workspace, 0, NULL), 0);
    assert_int_equal(api.aclrtSynchronizeStream(NULL), ACL_ERROR_RT_AICORE_EXCEPTION);
    assert_int_equal(fill(host, 4, workspace, 0, NULL), 0);
    assert_int_equal(api.aclrtSynchronizeStream(NULL), ACL_ERROR_RT_AICORE_EXCEPTION);
    assert_int_equal(fill(memory, 4, workspace, 0, NULL), 0);
    assert_int_equal(api.aclrtSynchronizeStream(NULL), 0);
    assert_int_not_equal(api.aclrtMemcpyAsync((char *)memory + 4, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, NULL), 0);
    iop_device_free(s.ctx, memory);
    iop_device_free(s.ctx, workspace);
    close_stub(&s);
}

static void captures_keep_to_their_rules(const test_env *env) {
    (void)env;
    stub s = open_cann();
    void *memory, *stream, *group, *model;
    EXPECT_OK(iop_device_alloc(s.ctx, 4096, &memory));
    EXPECT_OK(iop_stream_create(s.ctx, &stream));
    assert_int_not_equal(api.aclmdlRICaptureBegin(NULL, ACL_CAPTURE_MODE_RELAXED), 0);
    assert_int_equal(api.aclmdlRICaptureBegin(stream, ACL_CAPTURE_MODE_RELAXED), 0);
    assert_int_equal(api.aclrtSynchronizeStream(stream), ACL_ERROR_RT_STREAM_CAPTURED);
    assert_int_not_equal(api.aclrtMemcpyAsync(memory, 4, "abc", 4, ACL_MEMCPY_HOST_TO_DEVICE, stream), 0);
    assert_int_equal(api.aclmdlRICaptureTaskGrpBegin(stream), 0);
    assert_int_equal(fill(memory, 4, (char *)memory + 64, 0, stream), 0);
    assert_int_equal(api.aclmdlRICaptureTaskGrpEnd(stream, &group), 0);
    assert_int_equal(api.aclmdlRICaptureEnd(stream, &model), 0);
    for (int tasks = 0; tasks <= 2; tasks++) {
        assert_int_equal(api.aclmdlRICaptureTaskUpdateBegin(stream, group), 0);
        for (int i = 0; i < tasks; i++)
            assert_int_equal(fill(memory, 8, (char *)memory + 64, 0, stream), 0);
        assert_int_equal(api.aclmdlRICaptureTaskUpdateEnd(stream) == 0, tasks == 1);
    }
    assert_int_equal(api.aclmdlRIDestroy(model), 0);
    iop_stream_destroy(s.ctx, stream);
    iop_device_free(s.ctx, memory);
    close_stub(&s);
}

int main(int argc, char **argv) {
    ADD_TEST(attention_keeps_to_its_limits, ON_REFERENCE);
    ADD_TEST(kernels_need_device_memory, ON_REFERENCE);
    ADD_TEST(captures_keep_to_their_rules, ON_REFERENCE);
    return suite_run(argc, argv);
}
