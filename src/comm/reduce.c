/* The collectives that add. */
#include "comm/pieces.h"
#include "comm/wait.h"

/* One round costs a rank (ranks - 1) reads of the whole message; two rounds cost it fewer than two. These are the
 * extra bytes that take as long as the second round, in shared memory and over a link. */
#define SECOND_ROUND_BYTES INT64_C(16384)
#define SECOND_LINK_ROUND_BYTES INT64_C(65536)

typedef struct reduction {
    iop_message x, out;
    const iop_comm_all_reduce_rms_norm_args *norm; /* NULL for a plain sum */
    const iop_exec *exec;
    int64_t rows_normalized;
} reduction;

/* For small messages: every rank adds up everything. */
static iop_status reduce_in_one_round(iop_comm *comm, const char *x, char *out, int64_t bytes) {
    if (comm->ranks > 1) iop_stage(comm, iop_outbox(comm), x, bytes);
    IOP_TRY(iop_offer_all(comm, bytes));
    iop_add_received(comm, x, out, bytes);
    return IOP_OK;
}

/* For large ones: each rank adds up one slice, and then all gather the slices. */
static iop_status reduce_in_two_rounds(iop_comm *comm, const char *x, char *out, int64_t bytes) {
    iop_parts slices;
    const int64_t step = iop_round_up(iop_ceil_div(bytes, comm->ranks), IOP_LINE);
    for (int32_t rank = 0; rank <= comm->ranks; rank++)
        slices.starts[rank] = iop_min(bytes, rank * step);
    const int64_t own = slices.starts[comm->rank], own_bytes = iop_part_size(&slices, comm->rank);
    IOP_TRY(iop_offer_parts(comm, x, &slices, 0, step));
    iop_add_received(comm, x + own, out + own, own_bytes);
    iop_stage(comm, iop_outbox(comm), out + own, own_bytes);
    IOP_TRY(iop_offer_all(comm, own_bytes));
    iop_take_parts(comm, out, &slices, 0, step);
    return IOP_OK;
}

/* All ranks must choose alike. */
static bool is_small(const iop_comm *comm, int64_t bytes) {
    const int64_t limit = comm->local == iop_everyone(comm) ? SECOND_ROUND_BYTES : SECOND_LINK_ROUND_BYTES;
    return bytes * (comm->ranks - 2) <= limit;
}

static iop_tensor rows_of(const iop_tensor *tensor, int64_t first, int64_t count) {
    if (!iop_present(tensor)) return *tensor;
    const int64_t length = iop_row_length(tensor);
    return iop_tensor_2d(first ? iop_at(tensor, first * length) : tensor->data, tensor->dtype, count, length);
}

static iop_rms_norm_args norm_of_rows(const iop_comm_all_reduce_rms_norm_args *a, int64_t first, int64_t count) {
    return (iop_rms_norm_args){.struct_size = sizeof(iop_rms_norm_args),
                               .x = rows_of(&a->out, first, count),
                               .residual = rows_of(&a->residual, first, count),
                               .weight = a->weight,
                               .bias = a->bias,
                               .out = rows_of(&a->out, first, count),
                               .eps = a->eps,
                               .weight_offset = a->weight_offset};
}

/* The rows that lie within the first `bytes` of the sum. */
static iop_status normalize_complete_rows(iop_comm *comm, reduction *r, int64_t bytes) {
    if (bytes == 0) return IOP_OK;
    const int64_t rows = bytes / (iop_row_length(r->out.tensor) * iop_element_bytes(r->out.tensor->dtype));
    const iop_rms_norm_args args = norm_of_rows(r->norm, r->rows_normalized, rows - r->rows_normalized);
    const iop_status status = iop_rms_norm(comm->ctx, &args, r->exec);
    if (status != IOP_OK) return iop_give_up(comm, status);
    iop_enter("comm_all_reduce_rms_norm");
    r->rows_normalized = rows;
    return IOP_OK;
}

static iop_status all_reduce(iop_comm *comm, reduction *r) {
    comm->signature =
        (iop_signature){.call = IOP_CALL_ALL_REDUCE, .dtype = r->x.tensor->dtype, .elements = r->x.elements};
    const int64_t step = iop_share_bytes(comm) * comm->ranks;
    int64_t done = 0;
    do {
        const int64_t bytes = iop_min(step, r->x.bytes - done);
        IOP_TRY((is_small(comm, bytes) ? reduce_in_one_round : reduce_in_two_rounds)(comm, r->x.data + done,
                                                                                     r->out.data + done, bytes));
        done += bytes;
        if (r->norm) IOP_TRY(normalize_complete_rows(comm, r, done));
    } while (done < r->x.bytes);
    return IOP_OK;
}

static iop_status read_reduction(iop_comm *comm, const iop_tensor *x, const iop_tensor *out, reduction *r) {
    IOP_TRY(iop_read_exec(comm, r->exec));
    IOP_TRY(iop_read_message("x", x, IOP_FLOATS, &r->x));
    IOP_TRY(iop_read_message("out", out, IOP_FLOATS, &r->out));
    IOP_TRY(iop_check_alike(&r->out, &r->x, 0));
    return iop_check_in_place(&r->out, &r->x, 0);
}

iop_status iop_comm_all_reduce(iop_comm *comm, const iop_comm_all_reduce_args *args, const iop_exec *exec) {
    iop_comm_all_reduce_args a;
    reduction r = {.exec = exec};
    IOP_TRY(iop_comm_enter("comm_all_reduce", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &a, sizeof a));
    IOP_TRY_OR_REFUSE(comm, read_reduction(comm, &a.x, &a.out, &r));
    return all_reduce(comm, &r);
}

static iop_status read_norm_input(const char *name, const iop_tensor *tensor, const iop_message *out,
                                  const iop_message *residual) {
    if (!iop_present(tensor)) return iop_check_absent(name, tensor);
    iop_message input;
    IOP_TRY(iop_read_message(name, tensor, IOP_FLOATS, &input));
    IOP_TRY(iop_check_apart(out, &input));
    return iop_check_apart(residual, &input);
}

/* Finds whatever iop_rms_norm could refuse later, when the sum has been written. */
static iop_status check_norm(iop_comm *comm, const reduction *r) {
    const iop_comm_all_reduce_rms_norm_args *a = r->norm;
    iop_message residual = {0};
    if (iop_present(&a->residual)) {
        IOP_TRY(iop_read_message("residual", &a->residual, IOP_FLOATS, &residual));
        IOP_TRY(iop_check_alike(&residual, &r->x, 0));
        IOP_TRY(iop_check_apart(&residual, &r->x));
        IOP_TRY(iop_check_apart(&residual, &r->out));
    }
    IOP_TRY(read_norm_input("weight", &a->weight, &r->out, &residual));
    IOP_TRY(read_norm_input("bias", &a->bias, &r->out, &residual));
    const iop_rms_norm_args whole = norm_of_rows(a, 0, iop_row_count(&a->out));
    iop_op_info info = {.struct_size = sizeof info};
    IOP_TRY(iop_rms_norm_query(comm->ctx, &whole, r->exec, &info));
    iop_enter("comm_all_reduce_rms_norm");
    IOP_REQUIRE(!comm->call.workspace || comm->call.workspace_size >= info.workspace_size,
                "exec.workspace_size is %zu, expected the %zu of rms_norm's query", comm->call.workspace_size,
                info.workspace_size);
    return IOP_OK;
}

iop_status iop_comm_all_reduce_rms_norm(iop_comm *comm, const iop_comm_all_reduce_rms_norm_args *args,
                                        const iop_exec *exec) {
    iop_comm_all_reduce_rms_norm_args a;
    reduction r = {.norm = &a, .exec = exec};
    IOP_TRY(iop_comm_enter("comm_all_reduce_rms_norm", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &a, sizeof a));
    IOP_TRY_OR_REFUSE(comm, read_reduction(comm, &a.x, &a.out, &r));
    IOP_TRY_OR_REFUSE(comm, check_norm(comm, &r));
    return all_reduce(comm, &r);
}

iop_status iop_comm_reduce_scatter(iop_comm *comm, const iop_comm_reduce_scatter_args *args, const iop_exec *exec) {
    iop_comm_reduce_scatter_args a;
    iop_message x, out;
    iop_parts parts;
    IOP_TRY(iop_comm_enter("comm_reduce_scatter", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &a, sizeof a));
    IOP_TRY_OR_REFUSE(comm, iop_read_exec(comm, exec));
    IOP_TRY_OR_REFUSE(comm, iop_read_message("x", &a.x, IOP_FLOATS, &x));
    IOP_TRY_OR_REFUSE(comm, iop_read_message("out", &a.out, IOP_FLOATS, &out));
    IOP_TRY_OR_REFUSE(comm, iop_read_own_part(comm, a.counts, &x, &out, &parts));

    comm->signature = (iop_signature){IOP_CALL_REDUCE_SCATTER, a.x.dtype, x.elements, .detail = parts.digest};
    const int64_t step = iop_min(iop_share_bytes(comm), iop_round_up(parts.longest, IOP_LINE));
    int64_t done = 0;
    do {
        IOP_TRY(iop_offer_parts(comm, x.data, &parts, done, step));
        const int64_t bytes = iop_piece_size(&parts, comm->rank, done, step);
        if (bytes) iop_add_received(comm, x.data + parts.starts[comm->rank] + done, out.data + done, bytes);
        done += step;
    } while (done < parts.longest);
    return IOP_OK;
}
