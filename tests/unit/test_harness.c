/* Tests of the tests: the generators make valid calls, and the comparison catches planted faults. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reference/operators.h"
#include "support/execute.h"
#include "support/random_calls.h"
#include "support/suite.h"

static const char *planted;

static bool is_planted(const char *fault) {
    return strcmp(planted, fault) == 0;
}

static void plant_stray_access(const iop_call *call, const iop_rms_norm_args *a) {
    const int64_t length = iop_row_length(&a->x), rows = iop_row_count(&a->x);
    volatile char *x_end = iop_at(&a->x, iop_row_offset(&a->x, rows - 1) + length);
    volatile char *x = a->x.data, *out = a->out.data;
    if (is_planted("read_past_end")) (void)*x_end;
    if (is_planted("read_before_start")) (void)x[-1];
    if (is_planted("write_before_start")) out[-1] = 0;
    if (is_planted("write_input") && x != out) x[0] ^= 1;
    if (is_planted("write_gap") && rows > 1 && iop_row_offset(&a->out, 1) == length + 1)
        iop_set_float(&a->out, length, 0);
    if (is_planted("overrun_workspace")) memset(call->workspace, 0, call->workspace_size + 8);
}

static iop_status faulty_rms_norm(const iop_call *call, iop_op_info *info) {
    iop_rms_norm_args a = *(const iop_rms_norm_args *)call->args;
    const iop_tensor *out = &a.out;
    const int64_t last = iop_row_offset(out, iop_row_count(out) - 1) + iop_row_length(out) - 1;
    const float last_before = iop_float_at(out, last);
    if (is_planted("drop_eps")) a.eps = 0;
    iop_call changed = *call;
    changed.args = &a;
    const iop_status status = iop_ref_rms_norm(&changed, info);

    if (is_planted("skip_last_value")) iop_set_float(out, last, last_before);
    if (is_planted("lose_precision")) iop_set_float(out, last, iop_f16_to_f32(iop_f32_to_f16(iop_float_at(out, last))));
    if (is_planted("rename_kernel")) info->kernel[0] = '?';
    plant_stray_access(call, &a);
    return status;
}

static const iop_backend *faulty_backend(const iop_host *host) {
    static const iop_backend_op op = {"rms_norm", iop_ref_rms_norm_query, faulty_rms_norm};
    static const iop_backend backend = {
        .struct_size = sizeof backend, .abi = IOP_BACKEND_ABI, .name = "faulty", .ops = &op, .op_count = 1};
    (void)host;
    return &backend;
}

/* A caught fault ends a test, so each runs in a child that then dies silently. */
static bool passes_comparison(const test_env *env, const char *fault) {
    EXPECT_OK(iop_backend_register(faulty_backend));
    iop_context *ctx = context_like(&(test_env){.backend = "faulty"}, (iop_context_options){0});
    planted = fault;
    (void)fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        (void)signal(SIGSEGV, SIG_DFL);
        for (uint64_t seed = 1; seed <= 100; seed++) {
            test_call call;
            random_call(&call, "rms_norm", seed, 0);
            EXPECT_OK(compare_with_reference(&call, env->reference, ctx, MATCH_TOLERANCE));
            call_free(&call);
        }
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    iop_context_destroy(ctx);
    return status == 0;
}

static void passes_without_a_fault(const test_env *env) {
    assert_true(passes_comparison(env, "none"));
}

static void catches(const test_env *env) {
    assert_false(passes_comparison(env, env->op));
}

static bool has_nan(const iop_tensor *tensor) {
    for (int64_t row = 0; row < iop_row_count(tensor); row++)
        for (int64_t i = 0; i < iop_row_length(tensor); i++)
            if (isnan(iop_float_at(tensor, iop_row_offset(tensor, row) + i))) return true;
    return false;
}

/* For attention this also checks reference's rules of visibility against the generator's: a key that only reference
 * thinks visible is poisoned. */
static void random_calls_are_valid(const test_env *env) {
    FOR_EACH_SEED(seed, strstr(env->op, "attention") ? 200 : 60) {
        test_call call, result;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        call_result(&call, env->ctx, NULL, &result);
        FOR_EACH_ARG(index, call.op) {
            const iop_arg *arg = iop_operator_arg_at(call.op, index);
            const iop_tensor *tensor = call_tensor_at(&result, index);
            if (tensor && !(arg->flags & IOP_ARG_READ) && tensor->dtype < IOP_I32)
                EXPECT(!has_nan(tensor), "%s holds NaN", arg->name);
        }
        expect_agreement(&call, &result, &result, MATCH_BITS);
        call_free(&result);
        call_free(&call);
    }
}

int main(int argc, char **argv) {
    static const char *const faults[] = {
        "read_past_end", "read_before_start", "write_before_start", "write_input",   "write_gap", "overrun_workspace",
        "drop_eps",      "skip_last_value",   "lose_precision",     "rename_kernel", NULL};
    ADD_TEST(passes_without_a_fault, ON_REFERENCE);
    ADD_TEST_FOR_EACH(catches, ON_REFERENCE, faults);
    ADD_TEST_FOR_EACH(random_calls_are_valid, ON_REFERENCE, all_operators);
    return suite_run(argc, argv);
}
