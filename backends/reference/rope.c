#include "operators.h"

void iop_ref_rotate_pair(double *head, int64_t pairs, int32_t style, int64_t pair, double cosine, double sine) {
    double *first = style == IOP_ROPE_HALF ? &head[pair] : &head[2 * pair];
    double *second = style == IOP_ROPE_HALF ? &head[pair + pairs] : &head[2 * pair + 1];
    const double a = *first, b = *second;
    *first = a * cosine - b * sine;
    *second = b * cosine + a * sine;
}

static int64_t position_in_row(const iop_tensor *positions, int64_t row, int64_t token) {
    return iop_index_at(positions, positions->rank == 2 ? ref_offset(positions, row, token) : token);
}

static int64_t row_of_pair(const iop_rope_args *rope, int64_t pair) {
    const int64_t *section = rope->mrope_section;
    if (rope->mrope_interleaved) return pair < 3 * section[pair % 3] ? pair % 3 : 0;
    if (pair < section[0]) return 0;
    return pair < section[0] + section[1] ? 1 : 2;
}

bool iop_ref_rotate(const iop_rope_args *rope, int64_t token, double *head) {
    const iop_tensor *table = &rope->cos_sin_table;
    if (!iop_present(&rope->positions)) return false;
    for (int64_t row = 0; row < 3; row++)
        if (position_in_row(&rope->positions, row, token) < 0) return false;

    const int64_t pairs = table->shape[1] / 2;
    for (int64_t pair = 0; pair < pairs; pair++) {
        const int64_t position = position_in_row(&rope->positions, row_of_pair(rope, pair), token);
        iop_ref_rotate_pair(head, pairs, rope->style, pair, iop_float_at(table, ref_offset(table, position, pair)),
                            iop_float_at(table, ref_offset(table, position, pairs + pair)));
    }
    return true;
}

static void rotate_heads(const iop_rope_args *a, const iop_tensor *heads, double *head) {
    const int64_t rotary = a->cos_sin_table.shape[1];
    for (int64_t t = 0; t < heads->shape[0]; t++) {
        for (int64_t h = 0; h < heads->shape[1]; h++) {
            ref_load(heads, ref_offset(heads, t, h), rotary, head);
            if (iop_ref_rotate(a, t, head)) ref_store(heads, ref_offset(heads, t, h), rotary, head);
        }
    }
}

iop_status iop_ref_rope_query(const iop_call *call, iop_op_info *info) {
    const iop_rope_args *a = call->args;
    return iop_ref_describe(info, "rope", a->cos_sin_table.shape[1]);
}

iop_status iop_ref_rope(const iop_call *call, iop_op_info *info) {
    const iop_rope_args *a = call->args;
    (void)info;
    rotate_heads(a, &a->q, call->workspace);
    if (iop_present(&a->k)) rotate_heads(a, &a->k, call->workspace);
    return IOP_OK;
}
