/* All ranks draw the same numbers, and take their inputs from the same pools. So each knows what all others send. */
#include "traffic.h"

#include <stdlib.h>

#include "support/guarded.h"
#include "support/random.h"

enum { RANKS = IOP_COMM_MAX_RANKS, SLACK = 64, SHIFTS = 1024 };

typedef struct traffic {
    iop_context *ctx;
    iop_comm *comm;
    int32_t rank, ranks;
    int64_t buffer_bytes;
    rng random;
    char *pools[IOP_BF16 + 1]; /* of finite floats; other types use those of f32 as bits */
    char *x, *out, *wanted, *more[3];

    /* Of the current call. */
    int64_t number, longest;
    int32_t dtype;
    bool in_place;
    int64_t shifts[RANKS]; /* where each rank's input starts in the pool */
} traffic;

static int64_t bytes_of(const traffic *t, int64_t elements) {
    return elements * iop_element_bytes(t->dtype);
}

static const char *input_of(const traffic *t, int32_t rank, int64_t from) {
    return t->pools[t->dtype <= IOP_BF16 ? t->dtype : IOP_F32] + bytes_of(t, t->shifts[rank] + from);
}

static void take_input(const traffic *t, char *to, int32_t rank, int64_t from, int64_t count) {
    memcpy(to, input_of(t, rank, from), (size_t)bytes_of(t, count));
}

static void want_sum(const traffic *t, int64_t from, int64_t count) {
    const iop_tensor pool = iop_tensor_1d(t->pools[t->dtype], t->dtype, 1), to = iop_tensor_1d(t->wanted, t->dtype, 1);
    for (int64_t i = 0; i < count; i++) {
        float sum = iop_float_at(&pool, t->shifts[0] + from + i);
        for (int32_t rank = 1; rank < t->ranks; rank++)
            sum += iop_float_at(&pool, t->shifts[rank] + from + i);
        iop_set_float(&to, i, sum);
    }
}

static char *blank(char *memory, int64_t bytes) {
    return memset(memory, POISON, (size_t)bytes + SLACK);
}

static void expect_bytes(const traffic *t, const char *what, const char *found, const char *wanted, int64_t bytes) {
    EXPECT(memcmp(found, wanted, (size_t)bytes) == 0,
           "call %" PRId64 ", %s of %" PRId64 " %s bytes, is wrong on rank %d", t->number, what, bytes,
           iop_dtype_name(t->dtype), t->rank);
}

/* That `out` starts with what is wanted, and is blank behind. */
static void expect_out(const traffic *t, const char *what, int64_t elements) {
    blank(t->wanted + bytes_of(t, elements), 0);
    expect_bytes(t, what, t->out, t->wanted, bytes_of(t, elements) + SLACK);
}

static int64_t draw_count(traffic *t, int64_t most) {
    return most < 1 || one_in(&t->random, 10) ? 0 : random_size(&t->random, most);
}

/* Counts whose sum is at most `most`. Returns NULL, for the call to take, if they are equal. */
static const int64_t *draw_counts(traffic *t, int64_t most, int64_t *counts, int64_t *starts) {
    const bool equal = one_in(&t->random, 4);
    starts[0] = 0;
    for (int32_t rank = 0; rank < t->ranks; rank++) {
        counts[rank] = equal && rank > 0 ? counts[0] : draw_count(t, iop_max(1, most / t->ranks));
        starts[rank + 1] = starts[rank] + counts[rank];
    }
    return equal ? NULL : counts;
}

static iop_tensor rows(const traffic *t, const char *data, int64_t count, int64_t width) {
    return iop_tensor_2d(data, t->dtype, count, width);
}

static void all_reduce(traffic *t) {
    const int64_t n = draw_count(t, t->longest);
    char *out = blank(t->out, bytes_of(t, n)), *x = t->in_place ? out : t->x;
    take_input(t, x, t->rank, 0, n);
    EXPECT_OK(CALL(t->comm, all_reduce, .x = rows(t, x, 1, n), .out = rows(t, out, 1, n)));
    want_sum(t, 0, n);
    expect_out(t, "all_reduce", n);
}

static void reduce_scatter(traffic *t) {
    int64_t counts[RANKS] = {0}, starts[RANKS + 1] = {0};
    const int64_t width = random_int(&t->random, 1, 3), *given = draw_counts(t, t->longest / width, counts, starts);
    const int64_t first = starts[t->rank] * width, n = counts[t->rank] * width;
    char *own = t->x + bytes_of(t, first);
    take_input(t, t->x, t->rank, 0, starts[t->ranks] * width);
    blank(t->out, bytes_of(t, n));
    EXPECT_OK(CALL(t->comm, reduce_scatter, .x = rows(t, t->x, starts[t->ranks], width),
                   .out = rows(t, t->in_place ? own : t->out, counts[t->rank], width), .counts = given));
    if (t->in_place) {
        memcpy(t->out, own, (size_t)bytes_of(t, n));
        take_input(t, own, t->rank, first, n);
    }
    expect_bytes(t, "reduce_scatter's x", t->x, input_of(t, t->rank, 0), bytes_of(t, starts[t->ranks] * width));
    want_sum(t, first, n);
    expect_out(t, "reduce_scatter", n);
}

static void all_gather(traffic *t) {
    int64_t counts[RANKS] = {0}, starts[RANKS + 1] = {0};
    const int64_t width = random_int(&t->random, 1, 3), *given = draw_counts(t, t->longest / width, counts, starts);
    char *out = blank(t->out, bytes_of(t, starts[t->ranks] * width));
    char *x = t->in_place ? out + bytes_of(t, starts[t->rank] * width) : t->x;
    take_input(t, x, t->rank, 0, counts[t->rank] * width);
    EXPECT_OK(CALL(t->comm, all_gather, .x = rows(t, x, counts[t->rank], width),
                   .out = rows(t, out, starts[t->ranks], width), .counts = given));
    for (int32_t rank = 0; rank < t->ranks; rank++)
        take_input(t, t->wanted + bytes_of(t, starts[rank] * width), rank, 0, counts[rank] * width);
    expect_out(t, "all_gather", starts[t->ranks] * width);
}

/* In place, every pair sends each other equally much. */
static int64_t count_between(const traffic *t, uint64_t seed, int32_t from, int32_t to) {
    const int64_t pair = t->in_place ? iop_min(from, to) * RANKS + iop_max(from, to) : from * RANKS + to;
    rng own = {seed + (uint64_t)pair};
    return one_in(&own, 4) ? 0 : random_size(&own, iop_max(1, t->longest / t->ranks));
}

static void all_to_all(traffic *t) {
    const uint64_t seed = random_bits(&t->random);
    int64_t sent[RANKS], received[RANKS], all_sent = 0, all_received = 0;
    for (int32_t rank = 0; rank < t->ranks; rank++) {
        int64_t before = 0;
        for (int32_t earlier = 0; earlier < t->rank; earlier++)
            before += count_between(t, seed, rank, earlier);
        all_sent += sent[rank] = count_between(t, seed, t->rank, rank);
        received[rank] = count_between(t, seed, rank, t->rank);
        take_input(t, t->wanted + bytes_of(t, all_received), rank, before, received[rank]);
        all_received += received[rank];
    }
    char *out = blank(t->out, bytes_of(t, all_received)), *x = t->in_place ? out : t->x;
    take_input(t, x, t->rank, 0, all_sent);
    EXPECT_OK(CALL(t->comm, all_to_all, .x = rows(t, x, all_sent, 1), .out = rows(t, out, all_received, 1),
                   .send_counts = sent, .receive_counts = received));
    expect_out(t, "all_to_all", all_received);
}

static void broadcast(traffic *t) {
    const int64_t n = draw_count(t, t->longest);
    const int32_t root = (int32_t)random_int(&t->random, 0, t->ranks - 1);
    char *out = blank(t->out, bytes_of(t, n));
    take_input(t, t->in_place ? out : t->x, t->rank, 0, n);
    EXPECT_OK(CALL(t->comm, broadcast, .x = t->in_place ? (iop_tensor){0} : rows(t, t->x, n, 1),
                   .out = rows(t, out, n, 1), .root = root));
    take_input(t, t->wanted, root, 0, n);
    expect_out(t, "broadcast", n);
}

/* The other ranks run ahead meanwhile. */
static void send_and_receive(traffic *t) {
    const int64_t n = draw_count(t, t->longest);
    const int32_t from = (int32_t)random_int(&t->random, 0, t->ranks - 1);
    const int32_t to = (int32_t)((from + random_int(&t->random, 1, iop_max(1, t->ranks - 1))) % t->ranks);
    if (t->rank == from && to != from)
        EXPECT_OK(CALL(t->comm, send, .x = rows(t, input_of(t, from, 0), n, 1), .peer = to));
    if (t->rank != to || to == from) return;
    EXPECT_OK(CALL(t->comm, receive, .out = rows(t, blank(t->out, bytes_of(t, n)), 1, n), .peer = from));
    take_input(t, t->wanted, from, 0, n);
    expect_out(t, "receive", n);
}

static void barrier(traffic *t) {
    EXPECT_OK(iop_comm_barrier(t->comm));
}

static void all_reduce_rms_norm(traffic *t) {
    const int64_t width = random_size(&t->random, t->longest), count = draw_count(t, t->longest / width);
    const int64_t n = count * width;
    const bool full = !one_in(&t->random, 4);
    const iop_tensor absent = {0}, weight = iop_tensor_1d(t->pools[IOP_F32], IOP_F32, width);
    char *out = blank(t->out, bytes_of(t, n)), *x = t->in_place ? out : t->x;
    take_input(t, x, t->rank, 0, n);
    take_input(t, t->more[0], 0, 1, n);
    take_input(t, t->more[1], 0, 1, n);
    EXPECT_OK(CALL(t->comm, all_reduce_rms_norm, .x = rows(t, x, count, width),
                   .residual = full ? rows(t, t->more[0], count, width) : absent, .weight = full ? weight : absent,
                   .bias = full ? weight : absent, .out = rows(t, out, count, width), .eps = 1e-3,
                   .weight_offset = full));
    want_sum(t, 0, n);
    const iop_rms_norm_args apart = {.struct_size = sizeof apart,
                                     .x = rows(t, t->wanted, count, width),
                                     .residual = full ? rows(t, t->more[1], count, width) : absent,
                                     .weight = full ? weight : absent,
                                     .bias = full ? weight : absent,
                                     .out = rows(t, t->wanted, count, width),
                                     .eps = 1e-3,
                                     .weight_offset = full};
    EXPECT_OK(iop_rms_norm(t->ctx, &apart, NULL));
    expect_bytes(t, "the residual", t->more[0], t->more[1], bytes_of(t, n));
    expect_out(t, "all_reduce_rms_norm", n);
}

/* Every third rank or so has seen no key. */
static void fill_lses(const traffic *t, int32_t rank, int64_t count, float *lses) {
    const float *pool = (const float *)(const void *)t->pools[IOP_F32] + t->shifts[rank];
    for (int64_t i = 0; i < count; i++)
        lses[i] = pool[i] > 0.5f ? -INFINITY : pool[i];
}

/* `shape` is [ranks, T, H, Dv]. Leaves the values of these heads in `wanted`, and their lses in `lse`. */
static void want_merge(const traffic *t, const int64_t *shape, int64_t first_head, iop_tensor out, iop_tensor lse) {
    const int64_t count = shape[1] * shape[2];
    char *outs = zeroed((size_t)(t->ranks * count * shape[3] + 1), 4);
    float *lses = zeroed((size_t)(t->ranks * count + 1), 4);
    for (int32_t rank = 0; rank < t->ranks; rank++) {
        take_input(t, outs + bytes_of(t, rank * count * shape[3]), rank, 0, count * shape[3]);
        fill_lses(t, rank, count, lses + rank * count);
    }
    const iop_merge_attention_args args = {
        .struct_size = sizeof args,
        .outs = iop_tensor_slice(iop_tensor_nd(outs, t->dtype, 4, shape, NULL), 2, first_head, out.shape[1]),
        .lses = iop_tensor_slice(iop_tensor_nd(lses, IOP_F32, 3, shape, NULL), 2, first_head, out.shape[1]),
        .out = out,
        .lse = lse,
        .out_dtype = out.dtype};
    if (shape[1] * out.shape[1] > 0) EXPECT_OK(iop_merge_attention(t->ctx, &args, NULL));
    free(outs);
    free(lses);
}

static void merge_attention(traffic *t) {
    int64_t counts[RANKS] = {0}, starts[RANKS + 1] = {0};
    const int64_t size = random_size(&t->random, iop_min(40, t->buffer_bytes / t->ranks / 64 * 16 - 1));
    draw_counts(t, 8, counts, starts);
    const bool scatters = !t->in_place && !one_in(&t->random, 4);
    const int64_t heads = starts[t->ranks], own = scatters ? counts[t->rank] : heads;
    const int64_t tokens = draw_count(t, t->longest / size / iop_max(1, heads)), n = tokens * own * size;
    const int32_t out_dtype = t->in_place ? t->dtype : (int32_t)random_int(&t->random, IOP_F32, IOP_BF16);
    char *out = blank(t->out, n * iop_element_bytes(out_dtype)), *x = t->in_place ? out : t->x;
    char *lse = t->more[t->in_place ? 0 : 1];
    take_input(t, x, t->rank, 0, tokens * heads * size);
    fill_lses(t, t->rank, tokens * heads, (float *)(void *)t->more[0]);
    EXPECT_OK(CALL(t->comm, merge_attention, .partial_out = iop_tensor_3d(x, t->dtype, tokens, heads, size),
                   .partial_lse = iop_tensor_2d(t->more[0], IOP_F32, tokens, heads),
                   .out = iop_tensor_3d(out, out_dtype, tokens, own, size),
                   .lse = iop_tensor_2d(lse, IOP_F32, tokens, own), .head_counts = scatters ? counts : NULL));
    want_merge(t, (const int64_t[]){t->ranks, tokens, heads, size}, scatters ? starts[t->rank] : 0,
               iop_tensor_3d(t->wanted, out_dtype, tokens, own, size), iop_tensor_2d(t->more[2], IOP_F32, tokens, own));
    expect_bytes(t, "the merged lse", lse, t->more[2], tokens * own * 4);
    t->dtype = out_dtype;
    expect_out(t, "merge_attention", n);
}

static void dawdle(rng *own) {
    if (one_in(own, 200)) pause_for(random_uniform(own, 0, 400e-6));
    for (volatile int64_t spins = one_in(own, 4) ? random_int(own, 0, 1000) : 0; spins > 0; spins = spins - 1) {
    }
}

static void run_call(traffic *t, int64_t longest) {
    static const struct {
        void (*run)(traffic *);
        int32_t last_dtype;
    } calls[] = {{all_reduce, IOP_BF16},      {all_reduce, IOP_BF16}, {reduce_scatter, IOP_BF16},
                 {all_gather, IOP_I64},       {all_to_all, IOP_I64},  {broadcast, IOP_I64},
                 {send_and_receive, IOP_I64}, {barrier, IOP_I64},     {all_reduce_rms_norm, IOP_BF16},
                 {merge_attention, IOP_BF16}};
    const int64_t call = random_int(&t->random, 0, IOP_COUNT(calls) - 1);
    t->longest = one_in(&t->random, 50) ? 8 * longest : longest;
    t->dtype = (int32_t)random_int(&t->random, IOP_F32, calls[call].last_dtype);
    t->in_place = one_in(&t->random, 2);
    for (int32_t rank = 0; rank < t->ranks; rank++)
        t->shifts[rank] = random_int(&t->random, 0, SHIFTS - 2);
    calls[call].run(t);
}

void run_traffic(iop_context *ctx, iop_comm *comm, traffic_plan plan) {
    const iop_comm_info info = info_of(comm);
    traffic t = {ctx, comm, info.rank, info.ranks, info.buffer_bytes, .random = {plan.seed}};
    const size_t room = (size_t)(8 * plan.longest + 3 * RANKS + SHIFTS + SLACK);
    char **buffers[] = {&t.pools[IOP_F32], &t.pools[IOP_F16], &t.pools[IOP_BF16], &t.x,      &t.out,
                        &t.wanted,         &t.more[0],        &t.more[1],         &t.more[2]};
    for (size_t i = 0; i < IOP_COUNT(buffers); i++)
        *buffers[i] = zeroed(room, 8);
    for (int32_t dtype = IOP_F32; dtype <= IOP_BF16; dtype++) {
        const iop_tensor pool = iop_tensor_1d(t.pools[dtype], dtype, 1);
        for (int64_t i = 0; i < (int64_t)room * (dtype == IOP_F32 ? 2 : 1); i++)
            iop_set_float(&pool, i, random_bell(&t.random));
    }
    rng own = {plan.seed * RANKS + (uint64_t)t.rank};
    for (; t.number < plan.calls; t.number++) {
        dawdle(&own);
        run_call(&t, plan.longest);
    }
    for (size_t i = 0; i < IOP_COUNT(buffers); i++)
        free(*buffers[i]);
}

void run_split_traffic(iop_context *ctx, iop_comm *comm, traffic_plan plan) {
    const iop_comm_info whole = info_of(comm);
    iop_comm *half = NULL;
    EXPECT_OK(iop_comm_split(comm, whole.rank % 2, -whole.rank, &half));
    assert_int_equal(info_of(half).ranks, (whole.ranks + 1 - whole.rank % 2) / 2);
    assert_int_equal(info_of(half).rank, (whole.ranks - 1 - whole.rank) / 2);
    for (uint64_t turn = 0; turn < 4; turn++) {
        const uint64_t seed = plan.seed * 8 + turn * 2 + (turn % 2 ? 0 : (uint64_t)whole.rank % 2);
        run_traffic(ctx, turn % 2 ? comm : half, (traffic_plan){seed, plan.calls / 4, plan.longest});
    }
    iop_comm_destroy(half);
}
