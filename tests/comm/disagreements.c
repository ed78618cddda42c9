#include "disagreements.h"

#include "support/guarded.h"

enum { ROOM = 4000 };

typedef struct scene {
    iop_comm *comm;
    int32_t rank, ranks;
    bool odd; /* rank 1 is the one that differs */
    float x[ROOM], out[ROOM];
} scene;

#define EXPECT_DISPUTE(s, call, ...)                                                                                   \
    do {                                                                                                               \
        EXPECT_REFUSED(call, IOP_ERR_INVALID, __VA_ARGS__);                                                            \
        expect_no_trace(s);                                                                                            \
    } while (0)

static void expect_no_trace(scene *s) {
    EXPECT(is_poison(s->out, sizeof s->out), "a refused call wrote to out");
    expect_working(s->comm);
}

static iop_tensor floats(const float *data, int64_t count) {
    return iop_tensor_1d(data, IOP_F32, count);
}

static iop_status sum(scene *s, int32_t dtype, int64_t count) {
    return CALL(s->comm, all_reduce, .x = iop_tensor_1d(s->x, dtype, count),
                .out = iop_tensor_1d(s->out, dtype, count));
}

static void on_sums(scene *s) {
    EXPECT_DISPUTE(s, sum(s, IOP_F32, s->odd ? 9 : 8), "elements", "9 on rank 1", "8 on rank");
    EXPECT_DISPUTE(s, sum(s, IOP_F32, s->odd ? ROOM : 0), "elements", "4000 on rank 1", "0 on rank");
    EXPECT_DISPUTE(s, sum(s, s->odd ? IOP_F16 : IOP_BF16, 8), "type", " f16 on rank 1", "bf16");
    EXPECT_DISPUTE(s, s->odd ? iop_comm_barrier(s->comm) : sum(s, IOP_F32, 8), "rank 1 called barrier", "all_reduce");
    EXPECT_DISPUTE(s, sum(s, s->odd ? IOP_I32 : IOP_F32, 8), s->odd ? "i32" : "failed on rank 1");
}

static void on_counts(scene *s) {
    int64_t counts[IOP_COMM_MAX_RANKS] = {s->odd ? 2 : 1, s->odd ? 1 : 2};
    const iop_tensor own = floats(s->x, counts[s->rank]);
    EXPECT_DISPUTE(s, CALL(s->comm, all_gather, .x = own, .out = floats(s->out, 3), .counts = counts), "counts",
                   "rank 1");
    EXPECT_DISPUTE(
        s,
        CALL(s->comm, reduce_scatter, .x = floats(s->x, 3), .out = floats(s->out, counts[s->rank]), .counts = counts),
        "counts", "rank 1");
    EXPECT_DISPUTE(s,
                   CALL(s->comm, merge_attention, .partial_out = iop_tensor_3d(s->x, IOP_F32, 1, 3, 2),
                        .partial_lse = iop_tensor_2d(s->x, IOP_F32, 1, 3),
                        .out = iop_tensor_3d(s->out, IOP_F32, 1, counts[s->rank], 2), .head_counts = counts),
                   "counts", "rank 1");
    EXPECT_DISPUTE(s, CALL(s->comm, broadcast, .out = floats(s->out, 5), .root = s->odd ? 2 : 0), "root",
                   "2 on rank 1");

    /* Only ranks 0 and 1 could notice this by themselves. */
    const int64_t sent[IOP_COMM_MAX_RANKS] = {s->odd ? 5 : 0}, wanted[IOP_COMM_MAX_RANKS] = {0, s->rank == 0 ? 4 : 0};
    EXPECT_DISPUTE(s,
                   CALL(s->comm, all_to_all, .x = floats(s->x, sent[0]), .out = floats(s->out, wanted[1]),
                        .send_counts = sent, .receive_counts = wanted),
                   "rank 1 sends 5 elements to rank 0, which expects 4");
}

static void on_pairs(scene *s) {
    if (s->rank == 0) {
        EXPECT_REFUSED(CALL(s->comm, receive, .out = floats(s->out, 4), .peer = 1), IOP_ERR_INVALID, "4000 on rank 1");
        EXPECT_REFUSED(CALL(s->comm, send, .x = floats(s->x, 4), .peer = 1), IOP_ERR_INVALID, "rank 1 called send");
        EXPECT_REFUSED(CALL(s->comm, receive, .out = floats(s->out, 4), .peer = 1), IOP_ERR_INVALID,
                       "failed on rank 1");
    } else if (s->odd) {
        EXPECT_REFUSED(CALL(s->comm, send, .x = floats(s->x, ROOM), .peer = 0), IOP_ERR_INVALID, "4 on rank 0");
        EXPECT_REFUSED(CALL(s->comm, send, .x = floats(s->x, 4), .peer = 0), IOP_ERR_INVALID, "rank 0 called send");
        EXPECT_REFUSED(CALL(s->comm, send, .x = floats(NULL, 4), .peer = 0), IOP_ERR_INVALID, "x.data is NULL");
    }
    expect_no_trace(s);
}

void expect_disagreements_refused(iop_comm *comm) {
    const iop_comm_info info = info_of(comm);
    scene s = {comm, info.rank, info.ranks, .odd = info.rank == 1};
    memset(s.out, POISON, sizeof s.out);
    on_sums(&s);
    on_counts(&s);
    on_pairs(&s);
}
