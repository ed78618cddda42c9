#include "gemm.cuh"

namespace {

cudaDataType cublas_type(int dtype) {
    return dtype == IOP_F32 ? CUDA_R_32F : dtype == IOP_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

uint32_t alignment_of(const matrix_stack &stack) {
    const uint64_t bits =
        (uintptr_t)stack.origin.address | (stack.matrix_stride | stack.row_stride) * bytes_of(stack.origin.dtype) | 256;
    return (uint32_t)(bits & -bits);
}

/* cuBLASLt's descriptors, kept on the stack. It is column-major, so it computes transpose(out) = weight * transpose(x),
 * with the weight as its A and x as its B. */
class descriptors {
  public:
    cublasLtMatmulDescOpaque_t operation = {};
    cublasLtMatrixLayoutOpaque_t weight = {}, x = {}, out = {};
    cublasLtMatmulPreferenceOpaque_t preference = {};
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;

    explicit descriptors(const gemm &problem) : g(problem) {
        describe_operation();
        describe_matrix(&weight, g.weight, g.transposed ? g.depth : g.columns, g.transposed ? g.columns : g.depth);
        describe_matrix(&x, g.x, g.rows, g.depth);
        describe_matrix(&out, g.out, g.rows, g.columns);
        describe_preference();
    }

  private:
    const gemm &g;

    void note(cublasStatus_t result) {
        if (status == CUBLAS_STATUS_SUCCESS) status = result;
    }

    template <class Setter, class Descriptor, class Attribute, class Value>
    void set(Setter setter, Descriptor *descriptor, Attribute attribute, Value value) {
        note(setter(descriptor, attribute, &value, sizeof value));
    }

    void describe_operation() {
        const auto setter = cublasLtMatmulDescSetAttribute;
        note(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        set(setter, &operation, CUBLASLT_MATMUL_DESC_TRANSA, (int32_t)(g.transposed ? CUBLAS_OP_N : CUBLAS_OP_T));
        if (!g.bias) return;
        set(setter, &operation, CUBLASLT_MATMUL_DESC_EPILOGUE, (uint32_t)CUBLASLT_EPILOGUE_BIAS);
        set(setter, &operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, (void *)g.bias.address);
    }

    void describe_matrix(cublasLtMatrixLayout_t layout, const matrix_stack &stack, int64_t rows, int64_t columns) {
        const auto setter = cublasLtMatrixLayoutSetAttribute;
        note(cublasLtMatrixLayoutInit(layout, cublas_type(stack.origin.dtype), columns, rows, stack.row_stride));
        set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, (int32_t)g.batch);
        if (g.addresses)
            set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, (uint32_t)CUBLASLT_BATCH_MODE_POINTER_ARRAY);
        else
            set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stack.matrix_stride);
    }

    void describe_preference() {
        const auto setter = cublasLtMatmulPreferenceSetAttribute;
        note(cublasLtMatmulPreferenceInit(&preference));
        set(setter, &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint64_t)GEMM_WORKSPACE_BYTES);
        /* The other schemes round the parts of a split sum to the output's type. */
        set(setter, &preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            (uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
        set(setter, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(g.weight));
        set(setter, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(g.x));
        set(setter, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(g.out));
        set(setter, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(g.out));
    }
};

} // namespace

bool try_gemm(job &j, const gemm &g, void *workspace) {
    if (j.status != IOP_OK) return true;
    descriptors d(g);
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    cublasStatus_t status = d.status;
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasLtMatmulAlgoGetHeuristic(j.device.cublas, &d.operation, &d.weight, &d.x, &d.out, &d.out,
                                                &d.preference, 1, &best, &found);
    const bool refused = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
    if (refused || (status == CUBLAS_STATUS_SUCCESS && found == 0)) return false;

    if (status == CUBLAS_STATUS_SUCCESS) {
        const float one = 1, zero = 0;
        const void *x = g.addresses ? (const void *)g.addresses : g.x.origin.address;
        const void *weight = g.addresses ? (const void *)(g.addresses + g.batch) : g.weight.origin.address;
        void *out = g.addresses ? (void *)(g.addresses + 2 * g.batch) : g.out.origin.address;
        status = cublasLtMatmul(j.device.cublas, &d.operation, &one, weight, &d.weight, x, &d.x, &zero, out, &d.out,
                                out, &d.out, &best.algo, workspace, GEMM_WORKSPACE_BYTES, j.stream);
    }
    if (status != CUBLAS_STATUS_SUCCESS)
        j.fail(IOP_ERR_BACKEND, "cuda: cuBLASLt failed: %s", cublasLtGetStatusString(status));
    return true;
}
