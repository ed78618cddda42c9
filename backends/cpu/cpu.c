/* The cpu backend's table, and its choice of kernels. */
#include "cpu/cpu.h"

#include <stdlib.h>

#include "cpu/driver.h"
#include "cpu/packing.h"
#include "isa.h"

static iop_status create(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance) {
    iop_isa_choice chosen;
    const iop_status status = iop_choose_isa(iop_this_machine(), options->isa, &chosen);
    if (status != IOP_OK) return host->fail(status, "%s", chosen.refusal);

    iop_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) return host->fail(IOP_ERR_NO_MEMORY, "cannot allocate the cpu backend");
    iop_kernels_init(&cpu->kernels, chosen.features);
    iop_quantised_kernels_init(&cpu->quantised, chosen.features);
    if (!cpu->kernels.vectors_name) cpu->kernels.vectors_name = chosen.name;
    cpu->allow_bf16 = options->allow_bf16;
    cpu->batch_invariant = options->batch_invariant;
    instance->state = cpu;
    instance->isa = chosen.name;
    return IOP_OK;
}

iop_status iop_answer_for(const iop_call *call, iop_op_info *info, const char *name, const iop_word_engine *engine,
                          int64_t shared_bytes, int64_t scratch_bytes) {
    /* Not snprintf, which would be a tenth of a one-token call. */
    char *end = stpcpy(info->kernel, name);
    *end++ = '_';
    stpcpy(end, engine ? engine->name : iop_kernels_of(call)->vectors_name);
    info->workspace_size = (size_t)(shared_bytes + call->threads * scratch_bytes);
    return IOP_OK;
}

#define DRIVER(name)                                                                                                   \
    { #name, iop_cpu_##name##_query, iop_cpu_##name }
static const iop_backend_op drivers[] = {
    DRIVER(rope),        DRIVER(kv_write),    DRIVER(norm_rope_cache),  DRIVER(cache_gather),
    DRIVER(cache_copy),  DRIVER(attention),   DRIVER(merge_attention),  DRIVER(linear),
    DRIVER(gather_rows), DRIVER(rms_norm),    DRIVER(gated_activation), DRIVER(scale_add),
    DRIVER(moe_route),   DRIVER(moe_experts), DRIVER(mla_preprocess),   DRIVER(mla_attention),
};

const iop_backend *iop_cpu_backend(const iop_host *host) {
    static const iop_backend backend = {
        .struct_size = sizeof backend,
        .abi = IOP_BACKEND_ABI,
        .name = "cpu",
        .create = create,
        .destroy = free,
        .ops = drivers,
        .op_count = IOP_COUNT(drivers),
        .packer = &iop_cpu_packer,
    };
    (void)host;
    return &backend;
}
