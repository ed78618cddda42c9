/* The NZ layout of a weight's transpose, which aclnnMlaProlog reads: value (row, column) of the weight lies at
 * [row / 16, column, row % 16]. A run of 16 rows, a panel, is contiguous. */
#include <stdlib.h>

#include "ascend/ascend.h"

static iop_tensor as_rows(void *tiles, const iop_weight *weight) {
    return acc_swap(acc_view(tiles, IOP_BF16, ACC_SHAPE(weight->rows / ACL_NZ_TILE, weight->columns, ACL_NZ_TILE)), 1,
                    2);
}

iop_tensor ascend_tiled(acc_job *job, const iop_tensor *handle) {
    const iop_weight *weight = iop_weight_of(handle);
    const int64_t panels = weight->rows / ACL_NZ_TILE;
    const acc_shape shape = ACC_SHAPE(panels, weight->columns / ACL_NZ_TILE, ACL_NZ_TILE, ACL_NZ_TILE);
    if (weight->packed) return acc_view(weight->packed, IOP_BF16, shape);
    const iop_tensor stored = acc_item(acc_weight(job, handle), 0), tiles = acc_scratch(job, IOP_BF16, shape);
    ascend_copy(job, acc_swap(as_rows(tiles.data, weight), 1, 2), acc_swap(acc_split(stored, 0, panels), 1, 2));
    return tiles;
}

iop_tensor ascend_untiled(acc_job *job, const iop_weight *weight) {
    const iop_tensor rows = acc_duplicate(job, as_rows(weight->packed, weight), IOP_BF16);
    return acc_reshape(rows, ACC_SHAPE(1, weight->rows, weight->columns));
}

/* A weight does not say what it is for, but only those of these shapes can go to aclnnMlaProlog. */
static size_t packed_size(void *state, const iop_weight *w) {
    (void)state;
    const int64_t head_size = MLA_PLAIN + MLA_ROTARY;
    const bool down = w->rows == MLA_QUERY_RANK + MLA_LATENT + MLA_ROTARY && mla_takes_hidden(w->columns);
    const bool up = w->columns == MLA_QUERY_RANK && w->rows % head_size == 0 && mla_takes_heads(w->rows / head_size);
    const bool tiled = w->format == IOP_FORMAT_DENSE && w->dtype == IOP_BF16 && w->matrices == 1 && (down || up);
    return tiled ? (size_t)(w->rows * w->columns) * sizeof(uint16_t) : 0;
}

/* One panel on its way between a part and the device. */
typedef struct mover {
    const iop_call *call;
    const iop_weight *weight;
    const iop_weight_piece *piece;
    bool packing;
    uint16_t *panel, *row;
} mover;

static iop_status transfer(const mover *m, void *on_device, void *on_host, int64_t count, bool to_device) {
    return acc_copy_and_wait(m->call->state, to_device ? on_device : on_host, to_device ? on_host : on_device,
                             (size_t)count * sizeof(uint16_t), to_device ? IOP_COPY_TO_DEVICE : IOP_COPY_TO_HOST,
                             m->call->stream);
}

static iop_status move_row(const mover *m, int64_t row) {
    const iop_tensor *part = &m->piece->weight;
    const int64_t columns = m->weight->columns;
    void *stored = iop_at(part, iop_piece_row_offset(m->piece, 0, row));
    const bool on_device = part->device_kind != IOP_DEVICE_HOST;
    uint16_t *values = on_device ? m->row : stored, *lane = m->panel + row % ACL_NZ_TILE;
    if (on_device && m->packing) ACC_TRY(transfer(m, stored, values, columns, false));
    for (int64_t i = 0; m->packing && i < columns; i++)
        lane[i * ACL_NZ_TILE] = values[i];
    for (int64_t i = 0; !m->packing && i < columns; i++)
        values[i] = lane[i * ACL_NZ_TILE];
    return on_device && !m->packing ? transfer(m, stored, values, columns, true) : IOP_OK;
}

/* A panel may also hold rows of the parts beside this one. */
static iop_status move_panel(const mover *m, int64_t first, int64_t end) {
    const int64_t count = ACL_NZ_TILE * m->weight->columns;
    void *tiles = acc_offset(m->weight->packed, first / ACL_NZ_TILE * count * (int64_t)sizeof(uint16_t));
    if (!m->packing || end - first < ACL_NZ_TILE) ACC_TRY(transfer(m, tiles, m->panel, count, false));
    for (int64_t row = first; row < end; row++)
        ACC_TRY(move_row(m, row));
    return m->packing ? transfer(m, tiles, m->panel, count, true) : IOP_OK;
}

static iop_status move_part(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece,
                            bool packing) {
    uint16_t *buffer = calloc((size_t)weight->columns * (ACL_NZ_TILE + 1), sizeof *buffer);
    if (!buffer) return call->host->fail(IOP_ERR_NO_MEMORY, "cannot allocate a panel of the NZ layout");
    const mover m = {call, weight, piece, packing, buffer, buffer + weight->columns * ACL_NZ_TILE};
    const int64_t last = piece->first_row + piece->weight.shape[1];
    iop_status status = IOP_OK;
    for (int64_t first = piece->first_row, end; status == IOP_OK && first < last; first = end) {
        end = iop_min(iop_round_up(first + 1, ACL_NZ_TILE), last);
        status = move_panel(&m, first, end);
    }
    free(buffer);
    return status;
}

static iop_status pack(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece) {
    return move_part(call, weight, piece, true);
}

static iop_status unpack(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece) {
    return move_part(call, weight, piece, false);
}

const iop_backend_packer ascend_packer = {sizeof ascend_packer, packed_size, pack, unpack};
