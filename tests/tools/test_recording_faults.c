/* Each allocation of the recorder fails in turn. That ends a process' recording, so each turn has a child of its own.
 */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "robustness/allocator.h"
#include "support/suite.h"

#include "recordings.h"

enum { NOTHING_FAILED = 0, SURVIVED = 10, WRONG_RESULT, LEAKED };

static int run_with_failure(const test_env *env, const iop_linear_args *args, const iop_exec *exec, int64_t turn) {
    if (!freopen("/dev/null", "w", stderr)) return WRONG_RESULT;
    const int64_t live = live_allocations();
    fail_allocation_after(turn);
    const iop_status status = iop_linear(env->ctx, args, exec);
    const bool failed = stop_failing();
    if (status != IOP_OK || ((const float *)args->out.data)[1] != 2 * 64) return WRONG_RESULT;
    return live_allocations() != live ? LEAKED : failed ? SURVIVED : NOTHING_FAILED;
}

/* The parts' scales do not line up, so the weight is unpacked and saved in parts. */
static void the_call_succeeds_and_no_damaged_file_is_left(const test_env *env) {
    static char workspace[1 << 20];
    float x[64], scale = 2, out[32] = {0};
    int8_t codes[16 * 64];
    memset(codes, 1, sizeof codes);
    for (size_t i = 0; i < IOP_COUNT(x); i++)
        x[i] = 1;
    const iop_weight_part part = {.struct_size = sizeof part,
                                  .weight = iop_tensor_2d(codes, IOP_I8, 16, 64),
                                  .scale = iop_tensor_2d(&scale, IOP_F32, 1, 1)};
    const iop_pack_args pack = {.struct_size = sizeof pack,
                                .parts = (const iop_weight_part[]){part, part},
                                .part_count = 2,
                                .format = IOP_FORMAT_INT8,
                                .scale_block = {128, 128}};
    iop_linear_args args = {
        .struct_size = sizeof args, .x = iop_tensor_2d(x, IOP_F32, 1, 64), .out = iop_tensor_2d(out, IOP_F32, 1, 32)};
    const iop_exec exec = {.struct_size = sizeof exec, .workspace = workspace, .workspace_size = sizeof workspace};
    EXPECT_OK(iop_context_set_threads(env->ctx, 1));
    EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &args.weight));

    int64_t turn = 0;
    for (int outcome = SURVIVED; outcome == SURVIVED; turn++) {
        assert_int_equal(discard_recordings(), 0);
        (void)fflush(NULL);
        const pid_t child = fork();
        if (child == 0) _exit(run_with_failure(env, &args, &exec, turn));
        int status = 0;
        assert_int_equal(waitpid(child, &status, 0), child);
        outcome = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
        EXPECT(outcome == SURVIVED || outcome == NOTHING_FAILED, "allocation %" PRId64 " gave %d", turn, outcome);
    }
    EXPECT(turn > 50, "only %" PRId64 " allocations were seen", turn);
    recording *saved = take_recording();
    expect_recorded(saved, "in.weight.1", codes, sizeof codes);
    free_recording(saved);
    iop_weight_release(env->ctx, &args.weight);
}

int main(int argc, char **argv) {
    start_recording();
    ADD_TEST(the_call_succeeds_and_no_damaged_file_is_left, ON_DEFAULT);
    const int status = suite_run(argc, argv);
    finish_recording();
    return status;
}
