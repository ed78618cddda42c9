/* What the library offers to backends. */
#include "call.h"
#include "cpu/runner.h"
#include "workspace.h"

static void parallel_for(const iop_call *call, int64_t tasks, iop_task_fn *run, void *job) {
    iop_run_phases(call, call->threads, job, &(iop_phase){run, tasks}, 1);
}

static iop_status prepare_on_cpu(const iop_call *call, const char *name, const void *args, iop_mode mode,
                                 iop_invocation *made) {
    iop_context *cpu = call->context->cpu;
    IOP_REQUIRE(cpu, "backend %s calls cpu's %s, but does not extend cpu", call->context->backend.name, name);
    IOP_TRY(iop_check_call(cpu, iop_operator_find(name), args, mode, made));
    made->call = *call;
    made->call.context = cpu;
    return iop_query_backend(made);
}

static iop_status cpu_query(const iop_call *call, const char *name, const void *args, size_t *workspace_size) {
    const char *outer = iop_entered();
    iop_invocation made;
    const iop_status status = prepare_on_cpu(call, name, args, IOP_QUERYING, &made);
    *workspace_size = status == IOP_OK ? iop_with_alignment_slack(made.info.workspace_size) : 0;
    iop_enter(outer);
    return status;
}

static iop_status cpu_run(const iop_call *call, const char *name, const void *args) {
    const char *outer = iop_entered();
    iop_invocation made;
    iop_status status = prepare_on_cpu(call, name, args, IOP_RUNNING, &made);
    if (status == IOP_OK && !made.validation.empty) status = iop_check_and_run(&made, false);
    iop_enter(outer);
    return status;
}

const iop_host iop_host_table = {.struct_size = sizeof(iop_host),
                                 .abi = IOP_BACKEND_ABI,
                                 .fail = iop_fail,
                                 .parallel_for = parallel_for,
                                 .cpu_query = cpu_query,
                                 .cpu_run = cpu_run};
