/* Every call can be captured in a CUDA graph, which refuses one that synchronises or allocates. A replay then follows
 * the lengths, indices and values that the device holds at that time. */
#include <cuda_runtime_api.h>

#include "attention_cases.h"
#include "gpu_suite.h"

#define EXPECT_CUDA(call) expect_cuda_at(__LINE__, call)

static void expect_cuda_at(int line, cudaError_t error) {
    if (error != cudaSuccess) fail_at(__FILE__, line, "%s", cudaGetErrorString(error));
}

typedef struct captured_call {
    unsigned char *buffers[MAX_CALL_BUFFERS];
    int buffer_count;
    iop_exec exec;
    cudaGraphExec_t graph;
} captured_call;

/* The device's buffers hold zeros at this point, so nothing of the call's contents can end up in the graph. */
static void place(captured_call *captured, const test_call *call, test_call *moved) {
    *captured = (captured_call){.buffer_count = call->buffer_count, .exec = {.struct_size = sizeof(iop_exec)}};
    for (int i = 0; i < call->buffer_count; i++) {
        EXPECT_CUDA(cudaMalloc((void **)&captured->buffers[i], call->buffers[i].size));
        EXPECT_CUDA(cudaMemset(captured->buffers[i], 0, call->buffers[i].size));
    }
    *moved = *call;
    call_rebase(moved, captured->buffers);
    FOR_EACH_ARG(index, call->op) {
        iop_tensor *tensor = call_tensor_at(moved, index);
        const bool on_host = iop_operator_arg_at(call->op, index)->flags & IOP_ARG_ON_HOST;
        if (tensor) *tensor = on_host ? (iop_tensor){0} : iop_tensor_on_device(gpu, *tensor);
    }
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_operator_query(gpu, call->op, &moved->args, NULL, &info));
    captured->exec.workspace_size = info.workspace_size;
    EXPECT_OK(iop_device_alloc(gpu, info.workspace_size, &captured->exec.workspace));
    EXPECT_CUDA(cudaStreamCreate((cudaStream_t *)&captured->exec.stream));
}

static void capture(captured_call *captured, const test_call *call) {
    test_call moved;
    place(captured, call, &moved);
    cudaGraph_t graph = NULL;
    EXPECT_CUDA(cudaStreamBeginCapture(captured->exec.stream, cudaStreamCaptureModeGlobal));
    const iop_status status = iop_operator_run(gpu, call->op, &moved.args, &captured->exec);
    const cudaError_t ending = cudaStreamEndCapture(captured->exec.stream, &graph);
    EXPECT_OK(status);
    EXPECT_CUDA(ending);
    EXPECT_CUDA(cudaGraphInstantiate(&captured->graph, graph, 0));
    EXPECT_CUDA(cudaGraphDestroy(graph));
}

static void release(const captured_call *captured) {
    if (captured->graph) EXPECT_CUDA(cudaGraphExecDestroy(captured->graph));
    EXPECT_CUDA(cudaStreamDestroy(captured->exec.stream));
    iop_device_free(gpu, captured->exec.workspace);
    for (int i = 0; i < captured->buffer_count; i++)
        EXPECT_CUDA(cudaFree(captured->buffers[i]));
}

static void expect_replay_to_agree(const captured_call *captured, const test_call *call, uint64_t seed) {
    test_call want, got;
    call_result(call, reference, NULL, &want);
    call_clone(call, &got);
    for (int i = 0; i < got.buffer_count; i++)
        EXPECT_CUDA(cudaMemcpy(captured->buffers[i], got.buffers[i].bytes, got.buffers[i].size, cudaMemcpyDefault));
    EXPECT_CUDA(cudaGraphLaunch(captured->graph, captured->exec.stream));
    EXPECT_OK(iop_stream_synchronize(gpu, captured->exec.stream));
    for (int i = 0; i < got.buffer_count; i++)
        EXPECT_CUDA(cudaMemcpy(got.buffers[i].bytes, captured->buffers[i], got.buffers[i].size, cudaMemcpyDefault));
    assert_true(report_agreement(call, &want, &got, seed));
    call_free(&want);
    call_free(&got);
}

static void replays_new_contents(void **state) {
    FOR_EACH_SEED(seed, 6) {
        test_call call;
        captured_call captured;
        random_call(&call, *state, seed, CALL_QUANTIZED);
        call.weights = WEIGHTS_STORED;
        capture(&captured, &call);
        expect_replay_to_agree(&captured, &call, seed);
        expect_replay_to_agree(&captured, &call, seed);
        release(&captured);
        call_free(&call);
    }
}

/* Each round shortens every context, and turns the last live token into padding. */
static void replays_new_lengths(void **state) {
    test_call call;
    captured_call captured;
    make_attention_case(&call, *state, 1, "");
    capture(&captured, &call);
    const iop_tensor *kv_lens = call_field(&call, "kv_lens"), *q_starts = call_field(&call, "q_starts");
    const int64_t sequences = kv_lens->shape[0];
    for (uint64_t round = 0; round < 3; round++) {
        expect_replay_to_agree(&captured, &call, round);
        const int64_t live = iop_max(iop_index_at(q_starts, sequences) - 1, 0);
        for (int64_t s = 0; s < sequences; s++) {
            set_integer(kv_lens, s, iop_index_at(kv_lens, s) / 3);
            set_integer(q_starts, s + 1, iop_min(iop_index_at(q_starts, s + 1), live));
        }
    }
    release(&captured);
    call_free(&call);
}

static unsigned char *pinned_buffer(size_t bytes) {
    void *memory = NULL;
    struct cudaPointerAttributes found;
    EXPECT_OK(iop_pinned_alloc(gpu, bytes, &memory));
    EXPECT_CUDA(cudaPointerGetAttributes(&found, memory));
    assert_int_equal(found.type, cudaMemoryTypeHost);
    return memory;
}

/* The library's own graph uploads from pinned memory, runs the call, and downloads again. */
static iop_graph *capture_with_copies(captured_call *placed, const test_call *call, unsigned char *const *pinned) {
    test_call moved;
    iop_graph *graph = NULL;
    place(placed, call, &moved);
    void *stream = placed->exec.stream;
    EXPECT_OK(iop_graph_begin(gpu, stream));
    for (int i = 0; i < call->buffer_count; i++)
        EXPECT_OK(
            iop_device_copy(gpu, placed->buffers[i], pinned[i], call->buffers[i].size, IOP_COPY_TO_DEVICE, stream));
    EXPECT_OK(iop_operator_run(gpu, call->op, &moved.args, &placed->exec));
    for (int i = 0; i < call->buffer_count; i++)
        EXPECT_OK(iop_device_copy(gpu, pinned[i], placed->buffers[i], call->buffers[i].size, IOP_COPY_TO_HOST, stream));
    EXPECT_OK(iop_graph_end(gpu, stream, &graph));
    return graph;
}

static void library_graph_uses_pinned_memory(void **state) {
    FOR_EACH_SEED(seed, 3) {
        test_call call, want, got;
        captured_call placed;
        unsigned char *pinned[MAX_CALL_BUFFERS];
        random_call(&call, *state, seed, CALL_QUANTIZED);
        call.weights = WEIGHTS_STORED;
        call_result(&call, reference, NULL, &want);
        call_clone(&call, &got);
        for (int i = 0; i < call.buffer_count; i++)
            pinned[i] = pinned_buffer(call.buffers[i].size + 1);
        iop_graph *graph = capture_with_copies(&placed, &call, pinned);
        for (int launch = 0; launch < 2; launch++) {
            for (int i = 0; i < call.buffer_count; i++)
                memcpy(pinned[i], call.buffers[i].bytes, call.buffers[i].size);
            EXPECT_OK(iop_graph_launch(gpu, graph, placed.exec.stream));
            EXPECT_OK(iop_stream_synchronize(gpu, placed.exec.stream));
            for (int i = 0; i < call.buffer_count; i++)
                memcpy(got.buffers[i].bytes, pinned[i], call.buffers[i].size);
            assert_true(report_agreement(&call, &want, &got, seed));
        }
        iop_graph_destroy(gpu, graph);
        release(&placed);
        for (int i = 0; i < call.buffer_count; i++)
            iop_pinned_free(gpu, pinned[i]);
        call_free(&want);
        call_free(&got);
        call_free(&call);
    }
}

int main(int argc, char **argv) {
    add_for_each_operator("replays_new_contents", replays_new_contents);
    add_for_each_operator("library_graph_uses_pinned_memory", library_graph_uses_pinned_memory);
    for (size_t i = 0; i < attention_case_count; i++)
        add_gpu_test("replays_new_lengths", attention_cases[i].name, replays_new_lengths, &attention_cases[i]);
    return run_gpu_tests(argc, argv);
}
