/* Context-parallel attention. A row is one head of one token. In each round a rank offers every other some of that
 * one's rows, as their lses and then their values, and merges what it is offered. */
#include "comm/pieces.h"
#include "comm/wait.h"

typedef struct merging {
    iop_comm_merge_attention_args args;
    const iop_exec *exec;
    iop_parts heads; /* unused if every rank takes all */
    int64_t tokens, head_count, value_size, value_bytes;
} merging;

static int64_t heads_of(const merging *m, int32_t rank) {
    return m->args.head_counts ? iop_part_size(&m->heads, rank) : m->head_count;
}

static int64_t row_bytes(const merging *m) {
    return m->value_bytes + (int64_t)sizeof(float);
}

static iop_status read_shaped(const char *name, const iop_tensor *tensor, uint32_t dtypes, int32_t rank,
                              const int64_t *shape, iop_message *message) {
    IOP_TRY(iop_read_message(name, tensor, dtypes, message));
    IOP_REQUIRE(tensor->rank == rank && memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0,
                "%s has shape %s, expected %s", name, iop_format_shape(tensor->rank, tensor->shape).text,
                iop_format_shape(rank, shape).text);
    return IOP_OK;
}

static iop_status check_output(const iop_message *out, const iop_message *own_input, const iop_message *other_input) {
    if (!iop_same_view(out->tensor, own_input->tensor)) IOP_TRY(iop_check_apart(out, own_input));
    return iop_check_apart(out, other_input);
}

static iop_status read_merging(const iop_comm *comm, merging *m) {
    const iop_comm_merge_attention_args *a = &m->args;
    iop_message values, lses, out, lse;
    IOP_TRY(iop_read_message("partial_out", &a->partial_out, IOP_FLOATS, &values));
    const int64_t *shape = a->partial_out.shape;
    IOP_REQUIRE(a->partial_out.rank == 3 && shape[2] > 0, "partial_out has shape %s, expected [T, H, Dv] with Dv > 0",
                iop_format_shape(a->partial_out.rank, shape).text);
    m->tokens = shape[0];
    m->head_count = shape[1];
    m->value_size = shape[2];
    m->value_bytes = shape[2] * iop_element_bytes(a->partial_out.dtype);
    IOP_REQUIRE(row_bytes(m) <= iop_share_bytes(comm),
                "a head of partial_out and its lse take %" PRId64 " bytes, expected at most %" PRId64
                "; raise buffer_bytes",
                row_bytes(m), iop_share_bytes(comm));
    IOP_TRY(read_shaped("partial_lse", &a->partial_lse, IOP_TYPE(IOP_F32), 2, shape, &lses));
    if (a->head_counts) IOP_TRY(iop_read_counts(comm, "head_counts", a->head_counts, &values, 1, 1, &m->heads));

    const int64_t own[] = {m->tokens, heads_of(m, comm->rank), m->value_size};
    IOP_TRY(read_shaped("out", &a->out, IOP_FLOATS, 3, own, &out));
    IOP_TRY(check_output(&out, &values, &lses));
    if (!iop_present(&a->lse)) return iop_check_absent("lse", &a->lse);
    IOP_TRY(read_shaped("lse", &a->lse, IOP_TYPE(IOP_F32), 2, own, &lse));
    IOP_TRY(check_output(&lse, &lses, &values));
    return iop_check_apart(&lse, &out);
}

static int64_t rows_in_round(const merging *m, int32_t rank, int64_t done, int64_t step) {
    return iop_max(0, iop_min(step, m->tokens * heads_of(m, rank) - done));
}

/* `rows` of the rank's rows, behind its first `done`. */
static void stage_rows(const iop_comm *comm, const merging *m, int32_t rank, int64_t done, int64_t rows, char *to) {
    const int64_t heads = heads_of(m, rank), first_head = m->args.head_counts ? m->heads.starts[rank] : 0;
    char *values = to + rows * (int64_t)sizeof(float);
    for (int64_t i = 0, run; i < rows; i += run) {
        const int64_t head = (done + i) % heads, row = (done + i) / heads * m->head_count + first_head + head;
        run = iop_min(rows - i, heads - head);
        memcpy(to + i * (int64_t)sizeof(float), iop_at(&m->args.partial_lse, row), (size_t)run * sizeof(float));
        iop_copy(comm, values + i * m->value_bytes, iop_at(&m->args.partial_out, row * m->value_size),
                 run * m->value_bytes);
    }
}

static iop_status offer_rows(iop_comm *comm, const merging *m, int64_t done, int64_t step) {
    const int64_t share = iop_share_bytes(comm);
    int64_t bytes[IOP_COMM_MAX_RANKS];
    for (int32_t rank = 0; rank < (m->args.head_counts ? comm->ranks : 1); rank++) {
        const int64_t rows = rows_in_round(m, rank, done, step);
        stage_rows(comm, m, rank, done, rows, iop_outbox(comm) + rank * share);
        bytes[rank] = rows * row_bytes(m);
    }
    return m->args.head_counts ? iop_offer_each(comm, share, bytes) : iop_offer_all(comm, bytes[0]);
}

/* The operator wants its parts at equal distances. One host's regions are; offers from other hosts are first lined up
 * in the idle outbox. */
static const char *line_up(const iop_comm *comm, int64_t bytes, int64_t *distance) {
    *distance = comm->segment.region_bytes;
    if (comm->local == iop_everyone(comm)) return comm->received[0];
    *distance = iop_share_bytes(comm);
    for (int32_t rank = 0; rank < comm->ranks; rank++)
        iop_copy(comm, iop_outbox(comm) + rank * *distance, comm->received[rank], bytes);
    return iop_outbox(comm);
}

static iop_status merge_rows(iop_comm *comm, const merging *m, int64_t done, int64_t rows) {
    const iop_comm_merge_attention_args *a = &m->args;
    int64_t distance;
    const char *lses = line_up(comm, rows * row_bytes(m), &distance);
    const int32_t dtype = a->partial_out.dtype;
    const int64_t size = m->value_size, shape[] = {comm->ranks, 1, rows, size};
    const int64_t value_strides[] = {distance / iop_element_bytes(dtype), rows * size, size, 1};
    const int64_t lse_strides[] = {distance / (int64_t)sizeof(float), rows, 1};
    iop_merge_attention_args merge = {
        .struct_size = sizeof merge,
        .outs = iop_tensor_nd(lses + rows * (int64_t)sizeof(float), dtype, 4, shape, value_strides),
        .lses = iop_tensor_nd(lses, IOP_F32, 3, shape, lse_strides),
        .out = iop_tensor_3d(iop_at(&a->out, done * size), a->out.dtype, 1, rows, size),
        .out_dtype = a->out.dtype};
    if (iop_present(&a->lse)) merge.lse = iop_tensor_2d(iop_at(&a->lse, done), IOP_F32, 1, rows);
    const iop_status status = iop_merge_attention(comm->ctx, &merge, m->exec);
    iop_enter("comm_merge_attention");
    return status == IOP_OK ? IOP_OK : iop_give_up(comm, status);
}

iop_status iop_comm_merge_attention(iop_comm *comm, const iop_comm_merge_attention_args *args, const iop_exec *exec) {
    merging m = {.exec = exec};
    IOP_TRY(iop_comm_enter("comm_merge_attention", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &m.args, sizeof m.args));
    IOP_TRY_OR_REFUSE(comm, iop_read_exec(comm, exec));
    IOP_TRY_OR_REFUSE(comm, read_merging(comm, &m));

    const uint64_t layout = iop_digest(iop_digest(m.heads.digest, (uint64_t)m.head_count), (uint64_t)m.value_size);
    comm->signature = (iop_signature){IOP_CALL_MERGE_ATTENTION, m.args.partial_out.dtype,
                                      m.tokens * m.head_count * m.value_size, .detail = layout};
    const int64_t step = iop_share_bytes(comm) / row_bytes(&m);
    const int64_t most_rows = m.tokens * (m.args.head_counts ? m.heads.longest : m.head_count);
    int64_t done = 0;
    do {
        IOP_TRY(offer_rows(comm, &m, done, step));
        const int64_t rows = rows_in_round(&m, comm->rank, done, step);
        if (rows) IOP_TRY(merge_rows(comm, &m, done, rows));
        done += step;
    } while (done < most_rows);
    return IOP_OK;
}
