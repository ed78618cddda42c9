/* The backend's table. It extends cpu, which runs whatever the library has no product for. */
#include <stdio.h>
#include <stdlib.h>

#include "products/product.h"

static bool linear(iop_job *job) {
    const iop_linear_args *a = job->call->args;
    const iop_product product = {.weight = iop_weight_of(&a->weight), .x = a->x, .out = a->out, .bias = a->bias};
    if (!iop_can_multiply(job, product.weight, a->x.dtype, a->activations)) return false;
    iop_multiply(job, &product);
    return true;
}

static iop_status answer(bool (*op)(iop_job *), const char *name, const iop_call *call, iop_op_info *info) {
    iop_job job = {.call = call};
    info->deferred = !op(&job);
    info->workspace_size = (size_t)job.most;
    (void)snprintf(info->kernel, sizeof info->kernel, "%s_%s", name, iop_library_name);
    return job.status;
}

#define DEFINE_OPERATOR(name, function)                                                                                \
    static iop_status query_##name(const iop_call *call, iop_op_info *info) {                                          \
        return answer(function, #name, call, info);                                                                    \
    }                                                                                                                  \
    static iop_status run_##name(const iop_call *call, iop_op_info *info) {                                            \
        (void)info;                                                                                                    \
        iop_job job = {.call = call, .running = true};                                                                 \
        function(&job);                                                                                                \
        return job.status;                                                                                             \
    }

DEFINE_OPERATOR(linear, linear)
DEFINE_OPERATOR(moe_experts, iop_products_moe_experts)
DEFINE_OPERATOR(mla_preprocess, iop_products_mla_preprocess)

static void destroy(void *state) {
    if (iop_product_library.close) iop_product_library.close();
    free(state);
}

static void describe(char *text, size_t size) {
    static const struct {
        int32_t x, weight;
        const char *name;
    } types[] = {
        {IOP_F32, IOP_F32, "f32"}, {IOP_BF16, IOP_BF16, "bf16"}, {IOP_F16, IOP_F16, "f16"}, {IOP_U8, IOP_I8, "int8"}};
    size_t used = (size_t)snprintf(text, size, "%.80s, for weights of", iop_product_library.version());
    for (size_t i = 0; i < IOP_COUNT(types); i++) {
        if (iop_product_library.multiplies(types[i].x, types[i].weight))
            used += (size_t)snprintf(text + used, size - used, "%s %s", i ? "," : "", types[i].name);
    }
}

static iop_status create(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance) {
    const iop_library *library = &iop_product_library;
    if (options->batch_invariant)
        return host->fail(IOP_ERR_UNSUPPORTED,
                          "%s chooses its kernels by the batch's size, so it has no batch_invariant", iop_library_name);
    iop_products_state *state = malloc(sizeof *state);
    if (!state) return host->fail(IOP_ERR_NO_MEMORY, "cannot allocate the %s backend", iop_library_name);
    const char *failure = library->open ? library->open() : NULL;
    if (failure) {
        free(state);
        return host->fail(IOP_ERR_BACKEND, "%s cannot start: %s", iop_library_name, failure);
    }
    state->allow_bf16 = options->allow_bf16;
    describe(state->description, sizeof state->description);
    instance->state = state;
    instance->device_name = state->description;
    return IOP_OK;
}

static int32_t reads_weight(void *state, const iop_weight *weight) {
    (void)state;
    return iop_can_read(weight);
}

const iop_backend *iop_backend_entry(const iop_host *host) {
    static const iop_backend_op ops[] = {{"linear", query_linear, run_linear},
                                         {"moe_experts", query_moe_experts, run_moe_experts},
                                         {"mla_preprocess", query_mla_preprocess, run_mla_preprocess}};
    static const iop_backend_extension extension = {sizeof extension, reads_weight, iop_prepare_weight,
                                                    iop_release_weight};
    static const iop_backend backend = {.struct_size = sizeof backend,
                                        .abi = IOP_BACKEND_ABI,
                                        .name = iop_library_name,
                                        .create = create,
                                        .destroy = destroy,
                                        .ops = ops,
                                        .op_count = IOP_COUNT(ops),
                                        .extension = &extension};
    (void)host;
    return &backend;
}
