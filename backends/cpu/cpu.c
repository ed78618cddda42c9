/* The cpu backend's table, and its choice of kernels. */
#include "cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "cpu/driver.h"
#include "cpu/packing.h"
#include "isa.h"

static iop_status refuse_isa_name(const iop_host *host, const char *name) {
    char known[128] = "";
    size_t used = 0;
    for (int32_t i = 0; iop_isa_at(i); i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", iop_isa_at(i)->name);
    return host->fail(IOP_ERR_INVALID, "isa is \"%.64s\", expected one of %s", name, known);
}

static iop_status create(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance) {
    const uint32_t features = iop_cpu_features();
    const iop_isa *chosen = NULL, *isa;
    for (int32_t i = 0; (isa = iop_isa_at(i)); i++) {
        if (options->isa ? strcmp(options->isa, isa->name) == 0 : !(isa->features & ~features)) chosen = isa;
    }
    if (!chosen) return refuse_isa_name(host, options->isa);
    if (chosen->features & ~features)
        return host->fail(IOP_ERR_UNSUPPORTED, "isa %s needs %s", chosen->name, chosen->needs);

    iop_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) return host->fail(IOP_ERR_NO_MEMORY, "cannot allocate the cpu backend");
    iop_kernels_init(&cpu->kernels, chosen->features);
    iop_quantised_kernels_init(&cpu->quantised, chosen->features);
    cpu->isa = chosen->name;
    cpu->batch_invariant = options->batch_invariant;
    instance->state = cpu;
    instance->isa = chosen->name;
    return IOP_OK;
}

iop_status iop_answer(const iop_call *call, iop_op_info *info, const char *name, int64_t shared_bytes,
                      int64_t scratch_bytes) {
    /* Not snprintf, which would be a tenth of a one-token call. */
    char *end = stpcpy(info->kernel, name);
    *end++ = '_';
    stpcpy(end, iop_cpu_of(call)->isa);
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
