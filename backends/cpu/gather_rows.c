#include "cpu/cache_rows.h"
#include "cpu/packing.h"
#include "cpu/quantised/layout.h"

static void read_values(const iop_kernels *k, const iop_weight *table, int64_t id, int64_t first, int64_t n,
                        float *to) {
    if (table->format != IOP_FORMAT_DENSE) {
        iop_dequantise_row(k, table, 0, id, first, n, to);
        return;
    }
    union {
        float wide[IOP_PIECE];
        uint16_t narrow[IOP_PIECE];
    } stored;
    iop_read_weight_row(k, table, 0, id, first, n, &stored);
    k->widen(table->dtype, n, &stored, to);
}

static void gather_row(const iop_kernels *k, const iop_gather_rows_args *a, int64_t id, char *to) {
    const iop_weight *table = iop_weight_of(&a->table);
    for (int64_t first = 0; first < table->columns; first += IOP_PIECE) {
        const int64_t n = iop_min(IOP_PIECE, table->columns - first);
        float values[IOP_PIECE];
        read_values(k, table, id, first, n, values);
        if (a->scale.value != 1) k->scale(n, (float)a->scale.value, values);
        k->narrow(a->out.dtype, n, values, to + first * iop_element_bytes(a->out.dtype));
    }
}

static void gather_tokens(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_gather_rows_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    const iop_weight *table = iop_weight_of(&a->table);
    const int32_t dtype = a->out.dtype;
    const bool unchanged =
        table->format == IOP_FORMAT_DENSE && !table->packed && table->dtype == dtype && a->scale.value == 1;
    const bool bypass = unchanged && iop_should_bypass_cache(call, &a->out);
    for (int64_t token = first; token < end; token++) {
        const int64_t id = iop_index_at(&a->ids, token);
        void *to = iop_at(&a->out, token * a->out.strides[0]);
        if (id < 0)
            memset(to, 0, (size_t)(a->out.shape[1] * iop_element_bytes(a->out.dtype)));
        else if (unchanged)
            iop_copy_float_rows(k, (iop_rows){(void *)iop_stored_row(table, 0, id, 0), 0, dtype},
                                (iop_rows){to, 0, dtype}, 1, table->columns, bypass);
        else
            gather_row(k, a, id, to);
    }
    if (bypass) k->finish_bypass();
}

iop_status iop_cpu_gather_rows_query(const iop_call *call, iop_op_info *info) {
    return iop_answer(call, info, "gather_rows", 0, 0);
}

iop_status iop_cpu_gather_rows(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_gather_rows_args *a = call->args;
    iop_run_ranges(call, a, gather_tokens, a->out.shape[0],
                   a->out.shape[1] * (iop_weight_of(&a->table)->packed ? 32 : 4));
    return IOP_OK;
}
