/* One field of a valid call changes. The call is then refused, with nothing written, or gives reference's result. */
#include <float.h>

#include "support/axes.h"
#include "support/execute.h"
#include "support/random_calls.h"
#include "support/suite.h"

#define POWER(n) (INT64_C(1) << (n))

static int64_t odd_integer(rng *r) {
    return RANDOM_CHOICE(r, 0, 1, 2, -1, -2, INT32_MIN, INT32_MAX, POWER(31), POWER(32), POWER(32) + 1, POWER(44),
                         POWER(62), INT64_MAX, INT64_MIN);
}

static double odd_float(rng *r) {
    static const double values[] = {0, -1, 1, DBL_MIN, 1e-40, 1e-30, 1e9, 1e30, FLT_MAX, DBL_MAX, INFINITY, NAN};
    return values[random_int(r, 0, IOP_COUNT(values) - 1)];
}

static void change_scalar(rng *r, const iop_arg *arg, void *field) {
    switch (arg->kind) {
    case IOP_ARG_INT: ((int64_t *)field)[random_int(r, 0, arg->count - 1)] = odd_integer(r); break;
    case IOP_ARG_FLOAT: *(double *)field = odd_float(r); break;
    case IOP_ARG_OPTIONAL_INT:
        *(iop_optional_int *)field = (iop_optional_int){odd_integer(r), random_int(r, 0, 2)};
        break;
    case IOP_ARG_OPTIONAL_FLOAT:
        *(iop_optional_float *)field = (iop_optional_float){odd_float(r), random_int(r, 0, 2)};
        break;
    default: *(int32_t *)field = (int32_t)(one_in(r, 2) ? odd_integer(r) : random_int(r, 0, arg->count)); break;
    }
}

static bool is_float(int32_t dtype) {
    return dtype >= IOP_F32 && dtype <= IOP_BF16;
}

/* The library cannot know how large the memory is, so a type that it accepts comes with memory of its own. */
static void change_dtype(test_call *call, const iop_arg *arg, iop_tensor *tensor) {
    const int32_t dtype = (int32_t)random_int(&call->rng, -1, IOP_I64 + 1);
    const bool index = tensor->dtype >= IOP_I32;
    if (dtype < 0 || !(arg->dtypes >> dtype & 1)) {
        tensor->dtype = dtype;
    } else if (index ? dtype >= IOP_I32 : is_float(dtype) && is_float(tensor->dtype)) {
        const iop_tensor converted = blank_tensor(call, dtype, shape_of(tensor));
        for (int64_t row = 0; row < iop_row_count(tensor); row++) {
            const int64_t from = iop_row_offset(tensor, row), to = iop_row_offset(&converted, row);
            for (int64_t i = 0; i < iop_row_length(tensor); i++) {
                if (index)
                    set_integer(&converted, to + i, iop_index_at(tensor, from + i));
                else
                    iop_set_float(&converted, to + i, iop_float_at(tensor, from + i));
            }
        }
        *tensor = converted;
    }
}

/* Likewise a size may only shrink, or grow until it overflows. */
static void change_size(rng *r, iop_tensor *tensor) {
    const int32_t axis = (int32_t)random_int(r, 0, tensor->rank - 1);
    if (one_in(r, 2)) {
        tensor->shape[axis] =
            iop_min(tensor->shape[axis], RANDOM_CHOICE(r, 0, 1, -1, tensor->shape[axis] - 1, INT64_MIN));
    } else if (tensor->rank > 1 && one_in(r, 2)) {
        tensor->shape[axis] = tensor->shape[(axis + 1) % tensor->rank] =
            RANDOM_CHOICE(r, POWER(31), POWER(32), POWER(44));
    } else {
        tensor->shape[axis] = RANDOM_CHOICE(r, POWER(45), POWER(61), POWER(62) + 1, INT64_MAX);
    }
}

/* Not to a valid slot: writing one twice leaves it unspecified. */
static void change_index(rng *r, const iop_arg *arg, const iop_tensor *tensor) {
    if (tensor->dtype < IOP_I32 || !tensor->data || !(arg->flags & IOP_ARG_READ)) return;
    int64_t value = odd_integer(r);
    if (tensor->dtype == IOP_I32) value = iop_max(INT32_MIN, iop_min(value, INT32_MAX));
    if (strstr(arg->name, "slots") && value >= 0 && value <= 2) value = -1;
    const int64_t row = random_int(r, 0, iop_row_count(tensor) - 1);
    set_integer(tensor, iop_row_offset(tensor, row) + random_int(r, 0, iop_row_length(tensor) - 1), value);
}

static void overlap_another(test_call *call, const iop_arg *arg, iop_tensor *tensor) {
    int32_t count = 1;
    while (iop_operator_arg_at(call->op, count))
        count++;
    const int32_t index = (int32_t)random_int(&call->rng, 0, count - 1);
    const iop_tensor *other = call_tensor_at(call, index);
    const bool written = arg->flags & IOP_ARG_WRITTEN && !(arg->flags & IOP_ARG_ROW_SCALES);
    if (written && other && other->data && !(iop_operator_arg_at(call->op, index)->flags & IOP_ARG_ON_HOST))
        tensor->data = other->data;
}

static void change_tensor(test_call *call, const iop_arg *arg, iop_tensor *tensor) {
    rng *r = &call->rng;
    switch (random_int(r, 0, tensor->dtype >= IOP_I32 ? 13 : 9)) {
    case 0: *tensor = (iop_tensor){0}; break;
    case 1: tensor->data = NULL; break;
    case 2: tensor->rank = (int32_t)RANDOM_CHOICE(r, 0, -1, tensor->rank - 1, tensor->rank + 1, 7, INT32_MAX); break;
    case 3: change_dtype(call, arg, tensor); break;
    case 4:
    case 5: change_size(r, tensor); break;
    case 6: tensor->strides[random_int(r, 0, tensor->rank - 1)] = RANDOM_CHOICE(r, 0, POWER(62), INT64_MIN); break;
    case 7: overlap_another(call, arg, tensor); break;
    case 8: tensor->layout = (int32_t)RANDOM_CHOICE(r, -1, 2); break;
    case 9: tensor->device_index = 1; break;
    default: change_index(r, arg, tensor); break;
    }
}

/* Returns the argument that changed. */
static const iop_arg *mutate(test_call *call) {
    for (;;) {
        const int32_t index = (int32_t)random_int(&call->rng, 0, 63);
        const iop_arg *arg = iop_operator_arg_at(call->op, index);
        if (!arg) continue;
        if (arg->kind != IOP_ARG_TENSOR && arg->kind != IOP_ARG_WEIGHT) {
            change_scalar(&call->rng, arg, call_field(call, arg->name));
            const bool rounds = strcmp(arg->name, "activations") == 0 || strcmp(arg->name, "quant_mode") == 0;
            if (rounds && *(int32_t *)call_field(call, arg->name))
                call->tolerance = strcmp(call->op->name, "linear") ? 2 * 0.04 : 0.04;
            return arg;
        }
        if (!call_tensor_at(call, index)) continue;
        change_tensor(call, arg, call_tensor_at(call, index));
        return arg;
    }
}

/* Returns whether the call was accepted. */
static bool check_mutant(const test_env *env, const test_call *mutant, const iop_arg *changed) {
    test_call want, got;
    call_clone(mutant, &want);
    call_clone(mutant, &got);
    const iop_status expected = iop_operator_run(env->reference, want.op, &want.args, NULL);
    const iop_status status = iop_operator_run(env->ctx, got.op, &got.args, NULL);
    difference why = {"the two backends' statuses differ"};
    bool right = status == expected;
    if (right && status == IOP_OK) {
        right = calls_agree(mutant, &want, &got, MATCH_TOLERANCE, &why);
    } else if (right) {
        EXPECT_REFUSED(status, IOP_ERR_INVALID, mutant->op->name);
        why = (difference){"a refused call wrote"};
        right = same_memory(mutant, &got) && same_memory(mutant, &want);
    }
    if (!right) call_print(mutant);
    EXPECT(right, "with %s changed: %s", changed->name, why.text);
    call_free(&want);
    call_free(&got);
    return status == IOP_OK;
}

static void check_short_workspace(const test_env *env, const test_call *call) {
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_operator_query(env->ctx, call->op, &call->args, NULL, &info));
    if (info.workspace_size == 0) return;
    test_call refused;
    call_clone(call, &refused);
    guarded workspace = guarded_alloc(info.workspace_size - 1, GUARD_AFTER);
    const iop_exec exec = {.struct_size = sizeof exec, .workspace = workspace.bytes, .workspace_size = workspace.size};
    EXPECT_REFUSED(iop_operator_run(env->ctx, call->op, &refused.args, &exec), IOP_ERR_INVALID, "workspace_size");
    assert_true(same_memory(call, &refused) && is_poison(workspace.bytes, workspace.size));
    guarded_free(&workspace);
    call_free(&refused);
}

static void mutants_are_refused_or_right(const test_env *env) {
    enum { MUTANTS = 12 };
    int outcomes[2] = {0};
    FOR_EACH_SEED(seed, 15) {
        test_call call, mutant;
        random_call(&call, env->op, seed, seed % 2 ? CALL_QUANTIZED : 0);
        check_short_workspace(env, &call);
        for (int i = 0; i < MUTANTS; i++) {
            call_clone(&call, &mutant);
            const iop_arg *changed = mutate(&mutant);
            call.rng = mutant.rng;
            outcomes[check_mutant(env, &mutant, changed)]++;
            call_free(&mutant);
        }
        call_free(&call);
    }
    assert_true(outcomes[false] > 0 && outcomes[true] > 0);
}

/* A size that all arguments agree on can be far beyond any memory. The workspace must not wrap round then. */
static void huge_sizes_keep_the_query_sane(const test_env *env) {
    static const char *const names[] = {"T", "N", "K", "D",      "Dv",     "H",          "Hq",   "P",
                                        "S", "E", "B", "hidden", "blocks", "block_size", "top_k"};
    int accepted = 0;
    FOR_EACH_SEED(seed, 10) {
        test_call call;
        random_call(&call, env->op, seed, 0);
        EXPECT_OK(iop_context_set_threads(env->ctx, seed % 2 ? IOP_MAX_THREADS : 1));
        for (size_t i = 0; i < IOP_COUNT(names); i++) {
            size_t before = 0;
            for (int power = 20; power < 63 && dimension_size(&call, names[i]); power += 1 + power / 45 * 8) {
                const test_call huge = resize_dimension(&call, names[i], POWER(power));
                iop_op_info info = {.struct_size = sizeof info};
                if (iop_operator_query(env->ctx, call.op, &huge.args, NULL, &info) != IOP_OK) continue;
                EXPECT(info.workspace_size >= before && info.workspace_size <= PTRDIFF_MAX,
                       "with %s = 2^%d the workspace is %zu, after %zu", names[i], power, info.workspace_size, before);
                before = info.workspace_size;
                accepted++;
            }
        }
        call_free(&call);
    }
    assert_true(accepted > 0);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(mutants_are_refused_or_right, ON_DEFAULT, all_operators);
    ADD_TEST_FOR_EACH(huge_sizes_keep_the_query_sane, ON_DEFAULT | ON_REFERENCE, all_operators);
    return suite_run(argc, argv);
}
