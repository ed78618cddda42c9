/* A call with one thing wrong is refused by name, and writes nothing. */
#include <stdio.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"

/* `wrong` is a changed copy of the struct of a call, and shares its memory. */
static void expect_refusal(const test_env *env, const test_call *wrong, const test_call *original, const char *name,
                           const char *word) {
    const iop_status status = iop_operator_run(env->ctx, wrong->op, &wrong->args, NULL);
    if (status != IOP_ERR_INVALID) call_print(wrong);
    EXPECT_REFUSED(status, IOP_ERR_INVALID, name, word, wrong->op->name);
    EXPECT(same_memory(wrong, original), "memory changed although: %s", iop_last_error());
}

typedef struct trial {
    const test_env *env;
    const test_call *call;
    const test_call *original; /* a clone */
    int32_t index;
    const iop_arg *arg;
} trial;

static void refuse_tensor(const trial *t, iop_tensor tensor, const char *name, const char *word) {
    test_call wrong = *t->call;
    *call_tensor_at(&wrong, t->index) = tensor;
    expect_refusal(t->env, &wrong, t->original, name, word);
}

#define REFUSE_CHANGE(t, change, word)                                                                                 \
    do {                                                                                                               \
        iop_tensor changed = *call_tensor_at((t)->call, (t)->index);                                                   \
        changed.change;                                                                                                \
        refuse_tensor(t, changed, (t)->arg->name, word);                                                               \
    } while (0)

static void try_wrong_descriptions(const trial *t, const iop_tensor *tensor) {
    for (int32_t dtype = IOP_F32; dtype <= IOP_I64 + 1; dtype++)
        if (!(t->arg->dtypes >> dtype & 1)) REFUSE_CHANGE(t, dtype = dtype, iop_dtype_name(dtype));
    REFUSE_CHANGE(t, dtype = IOP_DTYPE_NONE, "dtype");
    REFUSE_CHANGE(t, rank = IOP_MAX_RANK + 1, "rank 7");
    REFUSE_CHANGE(t, shape[0] = -3, "-3");
    REFUSE_CHANGE(t, shape[0] = INT64_MAX, "9223372036854775807");
    REFUSE_CHANGE(t, layout = 5, "layout");
    REFUSE_CHANGE(t, reserved[4] = 1, "reserved");
    REFUSE_CHANGE(t, device_kind = IOP_DEVICE_CUDA, "cuda");
    REFUSE_CHANGE(t, data = NULL, "NULL");
    if (iop_dtype_size(tensor->dtype) > 1) REFUSE_CHANGE(t, data = (char *)tensor->data + 1, "align");
    if (iop_row_length(tensor) > 1) REFUSE_CHANGE(t, strides[tensor->rank - 1] = 2, "strides");
    if (tensor->shape[0] > 1) REFUSE_CHANGE(t, strides[0] = INT64_MIN, "strides[0]");
    refuse_tensor(t, iop_tensor_slice(*tensor, 0, 1, tensor->shape[0]), t->arg->name, "range");
    if (!(t->arg->flags & IOP_ARG_OPTIONAL)) refuse_tensor(t, (iop_tensor){0}, t->arg->name, "absent");
}

/* Sizes that no other argument has to match. */
static bool is_free_size(const trial *t, int32_t axis) {
    static const struct {
        const char *op, *arg;
        int32_t axis;
    } sizes[] = {{NULL, "cos_sin_table", 0},
                 {NULL, "block_table", 1},
                 {NULL, "draft_mask", 1},
                 {NULL, "cache", 0},
                 {NULL, "cache", 1},
                 {NULL, "cache", 2},
                 {"cache_copy", "cache", 3},
                 {NULL, "table", 0},
                 {NULL, "expert_map", 0},
                 {"moe_route", "logits", 1},
                 {"moe_route", "gate_weight", 0},
                 {"rope", "q", 1},
                 {"rope", "k", 1},
                 {"rope", "q", 2}};
    for (size_t i = 0; i < IOP_COUNT(sizes); i++)
        if ((!sizes[i].op || strcmp(sizes[i].op, t->call->op->name) == 0) && strcmp(sizes[i].arg, t->arg->name) == 0 &&
            sizes[i].axis == axis)
            return true;
    return false;
}

/* Where two inputs disagree, the message may blame either. */
static void try_wrong_shapes(const trial *t, const iop_tensor *tensor) {
    const char *name = t->arg->flags & IOP_ARG_READ ? "" : t->arg->name;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 2 && !is_free_size(t, axis))
            refuse_tensor(t, iop_tensor_slice(*tensor, axis, 0, tensor->shape[axis] - 1), name, name);
    if (*name && tensor->rank < IOP_MAX_RANK) refuse_tensor(t, iop_tensor_split(*tensor, 0, 1), name, "shape");
}

static void try_overlaps(const trial *t, const iop_tensor *tensor) {
    if (!(t->arg->flags & IOP_ARG_WRITTEN) || (t->arg->flags & IOP_ARG_ROW_SCALES)) return;
    if (tensor->rank > 1 && tensor->shape[0] > 1) REFUSE_CHANGE(t, strides[0] = 0, "overlaps");
    FOR_EACH_ARG(other, t->call->op) {
        const iop_tensor *victim = call_tensor_at(t->call, other);
        const iop_arg *arg = iop_operator_arg_at(t->call->op, other);
        if (other == t->index || !victim || !victim->data || (arg->flags & IOP_ARG_ON_HOST)) continue;
        const bool in_place = arg->flags & t->arg->flags & IOP_ARG_IN_PLACE;
        char *start = (char *)victim->data + (in_place ? iop_dtype_size(tensor->dtype) : 0);
        if (in_place && iop_row_length(tensor) < 3) continue;
        if ((uintptr_t)start % iop_dtype_size(tensor->dtype) == 0) REFUSE_CHANGE(t, data = start, "overlaps");
    }
}

static void refuse_bytes(const trial *t, const void *value, size_t size, const char *word) {
    test_call wrong = *t->call;
    memcpy(call_field(&wrong, t->arg->name), value, size);
    expect_refusal(t->env, &wrong, t->original, t->arg->name, word);
}

static void try_wrong_scalars(const trial *t) {
    switch (t->arg->kind) {
    case IOP_ARG_ENUM: refuse_bytes(t, &t->arg->count, sizeof(int32_t), t->arg->choices[0]); /* fall through */
    case IOP_ARG_FLAG: refuse_bytes(t, &(int32_t){-7}, sizeof(int32_t), "-7"); break;
    case IOP_ARG_INT: refuse_bytes(t, &(int64_t){-7}, sizeof(int64_t), "-7"); break;
    case IOP_ARG_FLOAT: refuse_bytes(t, &(double){NAN}, sizeof(double), "nan"); break;
    case IOP_ARG_OPTIONAL_INT: refuse_bytes(t, &(iop_optional_int){3, 0}, sizeof(iop_optional_int), "given"); break;
    case IOP_ARG_OPTIONAL_FLOAT:
        refuse_bytes(t, &(iop_optional_float){INFINITY, 1}, sizeof(iop_optional_float), "inf");
        break;
    default: break;
    }
}

/* The first value out of range, for indices of rows and slots; 0 for other arguments. */
static int64_t index_bound(const trial *t) {
    if (!t->arg->selects || call_field(t->call, "q_starts")) return 0;
    const iop_tensor *source = call_field(t->call, t->arg->selects), *map = call_field(t->call, "expert_map");
    if (map && iop_present(map) && strcmp(t->arg->name, "expert_ids") == 0) source = map;
    if (!strstr(t->arg->name, "slots")) return source->shape[0];
    const int32_t *layout = call_field(t->call, "cache_layout");
    return source->shape[0] * source->shape[layout && *layout == IOP_CACHE_NZ ? 2 : 1];
}

/* The last entry is the bad one, so a backend that checked as it went would already have written. */
static void try_wrong_index(const trial *t) {
    const int64_t bound = index_bound(t);
    if (bound == 0) return;
    test_call wrong, original;
    call_clone(t->call, &wrong);
    const iop_tensor *indices = call_tensor_at(&wrong, t->index);
    set_integer(indices, iop_row_offset(indices, iop_row_count(indices) - 1) + iop_row_length(indices) - 1, bound);
    call_clone(&wrong, &original);
    char value[32];
    (void)snprintf(value, sizeof value, "is %" PRId64, bound);
    expect_refusal(t->env, &wrong, &original, t->arg->name, value);
    call_free(&wrong);
    call_free(&original);
}

static void each_wrong_argument_is_named(const test_env *env) {
    FOR_EACH_SEED(seed, 20) {
        test_call call, original;
        random_call(&call, env->op, seed, 0);
        call_clone(&call, &original);
        FOR_EACH_ARG(index, call.op) {
            const trial t = {env, &call, &original, index, iop_operator_arg_at(call.op, index)};
            const iop_tensor *tensor = call_tensor_at(&call, index);
            try_wrong_scalars(&t);
            if (!tensor) continue;
            try_wrong_descriptions(&t, tensor);
            try_wrong_shapes(&t, tensor);
            try_overlaps(&t, tensor);
            try_wrong_index(&t);
        }
        call_free(&original);
        call_free(&call);
    }
}

static void try_wrong_scales(const trial *t, const iop_tensor *scale) {
    try_wrong_descriptions(t, scale);
    if (strstr(t->arg->name, "_scale")) refuse_tensor(t, (iop_tensor){0}, t->arg->name, "absent");
    for (int32_t axis = 0; axis < scale->rank; axis++)
        refuse_tensor(t, iop_tensor_slice(*scale, axis, 0, scale->shape[axis] - 1), t->arg->name, "shape");
}

static bool belongs_to_weight(const test_call *call, const char *name) {
    const char *suffix = strrchr(name, '_');
    if (!suffix || (strcmp(suffix, "_scale") != 0 && strcmp(suffix, "_zero") != 0)) return false;
    char owner[64];
    (void)snprintf(owner, sizeof owner, "%.*s", (int)(suffix - name), name);
    const iop_arg *weight = iop_operator_arg_find(call->op, owner);
    return weight && weight->kind == IOP_ARG_WEIGHT;
}

static void wrong_scales_are_named(const test_env *env) {
    FOR_EACH_SEED(seed, 20) {
        test_call call, original;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        call_clone(&call, &original);
        FOR_EACH_ARG(index, call.op) {
            const trial t = {env, &call, &original, index, iop_operator_arg_at(call.op, index)};
            const iop_tensor *scale = call_tensor_at(&call, index);
            if (scale && belongs_to_weight(&call, t.arg->name)) try_wrong_scales(&t, scale);
        }
        call_free(&original);
        call_free(&call);
    }
}

#define REFUSE(call, op, change, name, word)                                                                           \
    do {                                                                                                               \
        test_call wrong, original;                                                                                     \
        call_clone(call, &wrong);                                                                                      \
        iop_##op##_args *a = &wrong.args.op;                                                                           \
        change;                                                                                                        \
        call_clone(&wrong, &original);                                                                                 \
        expect_refusal(env, &wrong, &original, name, word);                                                            \
        call_free(&original);                                                                                          \
        call_free(&wrong);                                                                                             \
    } while (0)

static void wrong_choices_of_experts_are_named(const test_env *env) {
    test_call call;
    call_init(&call, "moe_route", 1);
    call.args.moe_route.logits = bell_tensor(&call, IOP_F32, SHAPE(3, 12), 1);
    call.args.moe_route.expert_ids = blank_tensor(&call, IOP_I32, SHAPE(3, 5));
    call.args.moe_route.expert_weights = blank_tensor(&call, IOP_F32, SHAPE(3, 5));
    call.args.moe_route.top_k = 5;
    REFUSE(&call, moe_route, (a->groups = 6, a->top_groups = 2), "top_k is 5", "4");
    REFUSE(&call, moe_route, a->logits.shape[1] = 4, "top_k is 5", "4");
    REFUSE(&call, moe_route, (a->groups = 5, a->top_groups = 5), "groups is 5", "12");
    REFUSE(&call, moe_route, (a->groups = 2, a->top_groups = 3), "top_groups is 3", "2");
    call_free(&call);
    random_call(&call, "moe_experts", 1, CALL_QUANTIZED);
    REFUSE(&call, moe_experts, set_integer(&a->expert_ids, 0, -2), "expert_ids", "is -2");
    call_free(&call);
}

static void a_mode_needs_its_scales(const test_env *env) {
    int tried = 0;
    for (uint64_t seed = 1; tried != 7; seed++) {
        test_call call;
        random_call(&call, "mla_preprocess", seed, CALL_QUANTIZED);
        const iop_mla_preprocess_args *valid = &call.args.mla_preprocess;
        if (valid->quant_mode == IOP_QUANT_PER_TENSOR) {
            REFUSE(&call, mla_preprocess, a->x_scale = (iop_tensor){0}, "x_scale", "absent");
            REFUSE(&call, mla_preprocess, a->q_scale = (iop_tensor){0}, "q_scale", "absent");
            REFUSE(&call, mla_preprocess, iop_set_float(&a->x_scale, 0, 0), "x_scale", "is 0");
            tried |= 1;
        }
        if (iop_present(&valid->latent_scale)) {
            REFUSE(&call, mla_preprocess, a->latent_scale = (iop_tensor){0}, "latent_scale", "absent");
            REFUSE(&call, mla_preprocess, iop_set_float(&a->latent_scale, 0, NAN), "latent_scale", "nan");
            tried |= 2;
        }
        if (valid->format == IOP_FORMAT_FP8) {
            REFUSE(&call, mla_preprocess, a->quant_mode = IOP_QUANT_PER_TOKEN, "quant_mode", "int8");
            tried |= 4;
        }
        call_free(&call);
    }
}

#define REFUSE_ATTENTION(change, ...)                                                                                  \
    do {                                                                                                               \
        iop_attention_args a = valid;                                                                                  \
        change;                                                                                                        \
        EXPECT_REFUSED(iop_attention(env->ctx, &a, NULL), IOP_ERR_INVALID, __VA_ARGS__);                               \
        assert_true(is_poison(out, sizeof out));                                                                       \
    } while (0)

static void wrong_lengths_and_blocks_are_named(const test_env *env) {
    float zeros[4 * 4 * 2] = {0}, out[3 * 2];
    memset(out, POISON, sizeof out);
    const iop_attention_args valid = {.struct_size = sizeof valid,
                                      .q = F32(zeros, 3, 1, 2),
                                      .q_starts = INDICES(0, 1, 3),
                                      .k_cache = F32(zeros, 4, 4, 1, 2),
                                      .v_cache = F32(zeros, 4, 4, 1, 2),
                                      .block_table = ROWS(2, INDICES(0, -1, 2, 3)),
                                      .kv_lens = INDICES(4, 6),
                                      .out = F32(out, 3, 1, 2),
                                      .causal = 1};
    REFUSE_ATTENTION(a.block_table = ROWS(2, INDICES(0, -1, 2, 4)), "block_table[1, 1] is 4");
    REFUSE_ATTENTION(a.block_table = ROWS(2, INDICES(0, -1, -1, 3)), "block_table[1, 0] is -1");
    REFUSE_ATTENTION(a.kv_lens = INDICES(5, 6), "block_table[0, 1] is -1");
    REFUSE_ATTENTION(a.kv_lens = INDICES(4, 9), "kv_lens[1] is 9");
    REFUSE_ATTENTION(a.kv_lens = INDICES(4, -1), "kv_lens[1] is -1");
    REFUSE_ATTENTION(a.kv_lens = LIST(int64_t, IOP_I64, 4, INT64_MAX), "kv_lens[1]");
    REFUSE_ATTENTION(a.max_kv_len = 5, "kv_lens[1] is 6", "max_kv_len");
    REFUSE_ATTENTION(a.q_starts = INDICES(1, 1, 3), "q_starts[0] is 1");
    REFUSE_ATTENTION(a.q_starts = INDICES(0, 2, 1), "q_starts[2] is 1");
    REFUSE_ATTENTION(a.q_starts = INDICES(0, 1, 4), "q_starts[2] is 4");
    REFUSE_ATTENTION(a.draft_mask = VIEW(zeros, IOP_U8, 3, 1), "draft_mask", "2 draft keys");
    REFUSE_ATTENTION((a.draft_mask = VIEW(zeros, IOP_U8, 3, 8), a.draft_lens = INDICES(5, 2)), "draft_lens[0]", "5");
    REFUSE_ATTENTION((a.shard_count = 2, a.shard_index = 2), "shard_index is 2");
    REFUSE_ATTENTION(a.k_scale = FLOATS(1), "k_scale", "f32");
    REFUSE_ATTENTION((a.k_cache.dtype = IOP_I8, a.k_scale = FLOATS(0)), "k_scale[0] is 0");
    REFUSE_ATTENTION(a.out_dtype = IOP_F16, "out", "f32", "f16");
    REFUSE_ATTENTION(a.softcap = -1, "softcap is -1");
    REFUSE_ATTENTION(a.k_cache = a.v_cache = F32(zeros, 2, 4, 2, 2), "heads");
    REFUSE_ATTENTION(a.k = a.v = F32(zeros, 10, 1, 2), "expected none");
    REFUSE_ATTENTION((a.k_cache = a.v_cache = a.block_table = a.kv_lens = (iop_tensor){0},
                      a.k = a.v = F32(zeros, 10, 1, 2), a.kv_starts = INDICES(0, 4, 11)),
                     "kv_starts[2] is 11");
    EXPECT_OK(iop_attention(env->ctx, &valid, NULL));
}

static void missing_eps_and_null_pointers_are_named(const test_env *env) {
    float row[2] = {1, 2};
    iop_rms_norm_args a = {.struct_size = sizeof a, .x = F32(row, 2), .out = F32(row, 2)};
    EXPECT_REFUSED(iop_rms_norm(env->ctx, &a, NULL), IOP_ERR_INVALID, "rms_norm", "eps is 0");
    a.eps = 1e-6;
    EXPECT_REFUSED(iop_rms_norm(NULL, &a, NULL), IOP_ERR_INVALID, "ctx");
    EXPECT_REFUSED(iop_rms_norm(env->ctx, NULL, NULL), IOP_ERR_INVALID, "args");
    EXPECT_REFUSED(iop_rms_norm_query(env->ctx, &a, NULL, NULL), IOP_ERR_INVALID, "info");
    EXPECT_REFUSED(iop_operator_run(env->ctx, NULL, &a, NULL), IOP_ERR_INVALID, "op");
    assert_true(row[0] == 1 && row[1] == 2);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(each_wrong_argument_is_named, ON_DEFAULT, all_operators);
    ADD_TEST_FOR_EACH(wrong_scales_are_named, ON_DEFAULT, quantized_operators);
    ADD_TEST(wrong_choices_of_experts_are_named, ON_DEFAULT);
    ADD_TEST(a_mode_needs_its_scales, ON_DEFAULT);
    ADD_TEST(wrong_lengths_and_blocks_are_named, ON_REFERENCE | ON_DEFAULT);
    ADD_TEST(missing_eps_and_null_pointers_are_named, ON_REFERENCE | ON_DEFAULT);
    return suite_run(argc, argv);
}
