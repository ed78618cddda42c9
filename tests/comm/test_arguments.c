/* Wrong arguments, on a communicator of one rank. */
#include "job.h"
#include "support/guarded.h"
#include "support/suite.h"

static float x[64], out[64];

static iop_comm_options alone(void) {
    return (iop_comm_options){
        .struct_size = sizeof(iop_comm_options), .name = "alone", .buffer_bytes = SMALLEST_BUFFER, .ranks = 1};
}

#define EXPECT_BAD_OPTION(field, value, ...)                                                                           \
    do {                                                                                                               \
        iop_comm_options options = alone();                                                                            \
        options.field = (value);                                                                                       \
        EXPECT_REFUSED(iop_comm_create(env->ctx, &options, &comm), IOP_ERR_INVALID, __VA_ARGS__);                      \
    } while (0)

static void wrong_options(const test_env *env) {
    iop_comm *comm = NULL;
    EXPECT_BAD_OPTION(struct_size, 0, "struct_size");
    EXPECT_BAD_OPTION(name, NULL, "name");
    EXPECT_BAD_OPTION(name, "0123456789012345678901234567890123456789012345678901234567890123", "1 to 63 bytes");
    EXPECT_BAD_OPTION(folder, "", "folder");
    EXPECT_BAD_OPTION(host, "a", "not MPI");
    EXPECT_BAD_OPTION(placement, &(iop_placement){0}, "placement.struct_size");
    EXPECT_BAD_OPTION(buffer_bytes, 5000, "buffer_bytes is 5000");
    EXPECT_BAD_OPTION(buffer_bytes, -4096, "buffer_bytes is -4096");
    EXPECT_BAD_OPTION(timeout, NAN, "timeout is nan");
    EXPECT_BAD_OPTION(transport, 2, "transport is 2");
    EXPECT_BAD_OPTION(transport, IOP_TRANSPORT_MPI, "MPI decides");
    EXPECT_BAD_OPTION(rank, 1, "rank is 1");
    EXPECT_BAD_OPTION(ranks, 65, "ranks is 65");
    EXPECT_BAD_OPTION(reserved, 1, "reserved");
    EXPECT_REFUSED(iop_comm_create(NULL, NULL, &comm), IOP_ERR_INVALID, "ctx is NULL");
    EXPECT_REFUSED(iop_comm_create(env->ctx, NULL, &comm), IOP_ERR_INVALID, "options is NULL");
    EXPECT_REFUSED(iop_comm_barrier(NULL), IOP_ERR_INVALID, "comm is NULL");
    assert_null(comm);
}

static iop_comm *create_alone(const test_env *env) {
    iop_comm *comm = NULL;
    const iop_comm_options options = alone();
    EXPECT_OK(iop_comm_create(env->ctx, &options, &comm));
    memset(out, POISON, sizeof out);
    return comm;
}

static void finish(iop_comm *comm) {
    EXPECT(is_poison(out, sizeof out), "a refused call wrote to out");
    expect_working(comm);
    iop_comm_destroy(comm);
}

static iop_tensor rows(const float *data, int64_t count, int64_t width) {
    return iop_tensor_2d(data, IOP_F32, count, width);
}

#define EXPECT_BAD(words, call, ...)                                                                                   \
    EXPECT_REFUSED(CALL(comm, call, __VA_ARGS__), IOP_ERR_INVALID, "comm_" #call, words)

static void wrong_messages(const test_env *env) {
    iop_comm *comm = create_alone(env);
    const iop_tensor from = rows(x, 2, 4), to = rows(out, 2, 4);
    iop_tensor on_device = from;
    on_device.device_kind = IOP_DEVICE_CUDA;
    EXPECT_BAD("x is missing", all_reduce, .out = to);
    EXPECT_BAD("device cuda", all_reduce, .x = on_device, .out = to);
    EXPECT_BAD("a message is dense", all_reduce, .x = iop_tensor_slice(rows(x, 2, 8), 1, 0, 4), .out = to);
    EXPECT_BAD("out has shape [4, 2], expected [2, 4]", all_reduce, .x = from, .out = rows(out, 4, 2));
    EXPECT_BAD("out is f16", all_reduce, .x = from, .out = iop_tensor_2d(out, IOP_F16, 2, 4));
    EXPECT_BAD("out overlaps x", all_reduce, .x = rows(out + 1, 2, 4), .out = to);
    EXPECT_BAD("counts[0] is -1", all_gather, .x = from, .out = to, .counts = (int64_t[]){-1});
    EXPECT_BAD("counts add up to 1", reduce_scatter, .x = from, .out = to, .counts = (int64_t[]){1});
    EXPECT_BAD("x.shape[0] is 1", all_gather, .x = rows(x, 1, 4), .out = to);
    EXPECT_BAD("expected [*, 4]", reduce_scatter, .x = from, .out = rows(out, 2, 3));
    EXPECT_BAD("sends 8 elements to rank 0, which expects 4", all_to_all, .x = from, .out = rows(out, 1, 4));
    EXPECT_BAD("out overlaps x", all_to_all, .x = to, .out = rows(out, 1, 4));
    EXPECT_BAD("root is 1", broadcast, .out = to, .root = 1);
    EXPECT_BAD("reserved", broadcast, .out = to, .reserved = 1);
    EXPECT_BAD("peer is 0", send, .x = from);
    EXPECT_BAD("peer is 1", receive, .out = to, .peer = 1);
    EXPECT_REFUSED(iop_comm_all_gather(comm, NULL, NULL), IOP_ERR_INVALID, "args is NULL");
    EXPECT_REFUSED(iop_comm_split(comm, 0, 0, NULL), IOP_ERR_INVALID, "part is NULL");
    EXPECT_REFUSED(iop_comm_set_timeout(comm, -1), IOP_ERR_INVALID, "timeout is -1");
    finish(comm);
}

static void wrong_fused_calls(const test_env *env) {
    iop_comm *comm = create_alone(env);
    const iop_tensor from = rows(x, 2, 4), to = rows(out, 2, 4), heads = iop_tensor_3d(x, IOP_F32, 2, 4, 2);
    EXPECT_BAD("residual overlaps out", all_reduce_rms_norm, .x = from, .residual = to, .out = to, .eps = 1);
    EXPECT_BAD("out overlaps weight", all_reduce_rms_norm, .x = from, .weight = iop_tensor_1d(out, IOP_F32, 4),
               .out = to, .eps = 1);
    EXPECT_REFUSED(CALL(comm, all_reduce_rms_norm, .x = from, .out = to), IOP_ERR_INVALID, "eps");
    const iop_comm_all_reduce_rms_norm_args norm = {sizeof norm, from, .weight = iop_tensor_1d(x, IOP_F32, 4),
                                                    .out = to, .eps = 1};
    EXPECT_REFUSED(iop_comm_all_reduce_rms_norm(comm, &norm, &(iop_exec){sizeof(iop_exec), NULL, x, 1, NULL}),
                   IOP_ERR_INVALID, "workspace_size is 1");

    EXPECT_BAD("[T, H, Dv]", merge_attention, .partial_out = from);
    EXPECT_BAD("raise buffer_bytes", merge_attention, .partial_out = iop_tensor_3d(x, IOP_F32, 0, 1, 1024));
    EXPECT_BAD("partial_lse has shape [2, 3]", merge_attention, .partial_out = heads, .partial_lse = rows(x, 2, 3));
    EXPECT_BAD("head_counts add up to 3", merge_attention, .partial_out = heads, .partial_lse = from,
               .head_counts = (int64_t[]){3});
    EXPECT_BAD("out has shape [2, 4]", merge_attention, .partial_out = heads, .partial_lse = from, .out = to);
    EXPECT_BAD("lse overlaps out", merge_attention, .partial_out = heads, .partial_lse = from,
               .out = iop_tensor_3d(out, IOP_F32, 2, 4, 2), .lse = to);
    finish(comm);
}

static void a_graph_cannot_capture_a_collective(const test_env *env) {
    iop_comm *comm = create_alone(env);
    iop_graph *graph = NULL;
    EXPECT_OK(iop_graph_begin(env->ctx, NULL));
    EXPECT_BAD("captur", all_reduce, .x = rows(x, 2, 4), .out = rows(out, 2, 4));
    EXPECT_OK(iop_graph_end(env->ctx, NULL, &graph));
    iop_graph_destroy(env->ctx, graph);
    finish(comm);
}

int main(int argc, char **argv) {
    ADD_TEST(wrong_options, ON_DEFAULT);
    ADD_TEST(wrong_messages, ON_DEFAULT | ON_REFERENCE);
    ADD_TEST(wrong_fused_calls, ON_DEFAULT);
    ADD_TEST(a_graph_cannot_capture_a_collective, ON_DEFAULT);
    return suite_run(argc, argv);
}
