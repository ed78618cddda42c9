/* iop_import_int4. */
#include <stdlib.h>

#include "cpu/runner.h"
#include "quantize_check.h"

/* A code takes about as long as streaming this many bytes. */
#define CODE_COST 32

/* A matrix of 4-bit codes in i32 words, indexed by the result's row and its column or group. */
typedef struct nibbles {
    iop_tensor words;
    bool packs_rows; /* a word holds eight rows, not eight columns */
    bool awq_order;
} nibbles;

typedef struct import_job {
    nibbles codes;
    nibbles zeros;
    iop_tensor scales; /* [N, G], with any strides */
    int zero_offset;
    const int32_t *column_order; /* NULL if the columns stay in place */
    iop_weight_part part;
} import_job;

static int nibble_at(const nibbles *matrix, int64_t row, int64_t column) {
    static const int awq_places[8] = {0, 4, 1, 5, 2, 6, 3, 7};
    const int64_t *strides = matrix->words.strides, lane = (matrix->packs_rows ? row : column) % 8;
    const int64_t word =
        matrix->packs_rows ? row / 8 * strides[0] + column * strides[1] : row * strides[0] + column / 8 * strides[1];
    return (int)(((const uint32_t *)matrix->words.data)[word] >> 4 * (matrix->awq_order ? awq_places[lane] : lane) &
                 15);
}

static int code_at(const import_job *job, int64_t row, int64_t column) {
    return nibble_at(&job->codes, row, job->column_order ? job->column_order[column] : column);
}

static void import_rows(const iop_call *call, const void *data, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const import_job *job = data;
    const iop_weight_part *part = &job->part;
    for (int64_t row = first; row < end; row++) {
        uint8_t *bytes = iop_at(&part->weight, row * part->weight.strides[0]);
        for (int64_t i = 0; i < part->weight.shape[1]; i++)
            bytes[i] = (uint8_t)(code_at(job, row, 2 * i) | code_at(job, row, 2 * i + 1) << 4);
        for (int64_t group = 0; group < part->scale.shape[1]; group++) {
            iop_set_float(&part->scale, row * part->scale.strides[0] + group,
                          iop_float_at(&job->scales, row * job->scales.strides[0] + group * job->scales.strides[1]));
            if (!iop_present(&part->zero)) continue;
            *(uint8_t *)iop_at(&part->zero, row * part->zero.strides[0] + group) =
                (uint8_t)((nibble_at(&job->zeros, row, group) + job->zero_offset) & 15);
        }
    }
}

/* Checks that a stored matrix has these sizes, in its layout's order, and gives it with the result's rows first. */
static iop_status read_matrix(const char *name, const iop_tensor *stored, bool rows_first, int64_t rows,
                              int64_t columns, iop_tensor *matrix) {
    const int64_t shape[2] = {rows_first ? rows : columns, rows_first ? columns : rows};
    IOP_TRY(iop_check_shape(name, stored, 2, shape));
    *matrix = rows_first ? *stored : iop_tensor_transpose(*stored, 0, 1);
    return IOP_OK;
}

static iop_status read_sources(const iop_import_int4_args *args, const iop_weight *weight, import_job *job) {
    const bool rows_first = args->layout == IOP_INT4_COMPRESSED_TENSORS, awq = args->layout == IOP_INT4_AWQ;
    const int64_t rows = weight->rows, row_words = iop_ceil_div(rows, 8), groups = job->part.scale.shape[1];
    job->codes = (nibbles){.packs_rows = awq, .awq_order = awq};
    job->zeros = (nibbles){.packs_rows = true, .awq_order = awq};
    job->zero_offset = args->layout == IOP_INT4_GPTQ;
    IOP_TRY(read_matrix("codes", &args->codes, rows_first, awq ? row_words : rows,
                        awq ? weight->columns : iop_ceil_div(weight->columns, 8), &job->codes.words));
    IOP_TRY(read_matrix("scales", &args->scales, rows_first, rows, groups, &job->scales));
    IOP_REQUIRE(job->part.scale.dtype == args->scales.dtype || job->part.scale.dtype == IOP_F32,
                "part.scale has dtype %s, expected f32 or the dtype of scales, %s",
                iop_dtype_name(job->part.scale.dtype), iop_dtype_name(args->scales.dtype));
    const bool has_zeros = iop_present(&args->zeros);
    IOP_REQUIRE(has_zeros == iop_present(&job->part.zero), "%s is given without %s, expected both or neither",
                has_zeros ? "zeros" : "part.zero", has_zeros ? "part.zero" : "zeros");
    return has_zeros ? read_matrix("zeros", &args->zeros, rows_first, row_words, groups, &job->zeros.words) : IOP_OK;
}

static int64_t group_of(const iop_import_int4_args *args, int64_t group_size, int64_t column) {
    return iop_present(&args->column_groups) ? iop_index_at(&args->column_groups, column) : column / group_size;
}

/* `counts` holds a zero for each group. Checks them all before it writes the order. */
static iop_status sort_columns(const iop_import_int4_args *args, const iop_weight *weight, int64_t *counts) {
    const int64_t columns = weight->columns, size = weight->scale_block[1], groups = iop_ceil_div(columns, size);
    const bool has_order = iop_present(&args->column_order);
    for (int64_t column = 0; column < columns; column++) {
        const int64_t group = group_of(args, size, column);
        IOP_REQUIRE(group >= 0 && group < groups, "column_groups[%" PRId64 "] is %" PRId64 ", expected 0 to %" PRId64,
                    column, group, groups - 1);
        const int64_t room = iop_min(size, columns - group * size);
        IOP_REQUIRE(counts[group] < room, "column_groups puts more than %" PRId64 " columns in group %" PRId64, room,
                    group);
        IOP_REQUIRE(has_order || group == column / size,
                    "column_groups[%" PRId64 "] is %" PRId64 ", out of order, so column_order is needed", column,
                    group);
        counts[group]++;
    }
    for (int64_t column = columns - 1; has_order && column >= 0; column--) {
        const int64_t group = group_of(args, size, column);
        ((int32_t *)args->column_order.data)[group * size + --counts[group]] = (int32_t)column;
    }
    return IOP_OK;
}

static iop_status order_columns(const iop_import_int4_args *args, const iop_weight *weight, import_job *job) {
    if (iop_present(&args->column_groups))
        IOP_TRY(iop_check_shape("column_groups", &args->column_groups, 1, &weight->columns));
    if (iop_present(&args->column_order)) {
        IOP_TRY(iop_check_shape("column_order", &args->column_order, 1, &weight->columns));
        IOP_REQUIRE(weight->columns <= INT32_MAX, "column_order has %" PRId64 " columns, too many for i32",
                    weight->columns);
    }
    const int64_t groups = job->part.scale.shape[1];
    int64_t *counts = calloc((size_t)groups, sizeof *counts);
    if (!counts) return iop_fail(IOP_ERR_NO_MEMORY, "no memory to count the columns of %" PRId64 " groups", groups);
    const iop_status status = sort_columns(args, weight, counts);
    free(counts);
    job->column_order = args->column_order.data;
    return status;
}

static iop_status plan(const iop_import_int4_args *args, import_job *job) {
    IOP_REQUIRE(args->layout >= IOP_INT4_GPTQ && args->layout <= IOP_INT4_COMPRESSED_TENSORS,
                "layout is %d, expected an iop_int4_layout", args->layout);
    IOP_REQUIRE(args->reserved == 0, "reserved is %d, expected 0", args->reserved);
    IOP_REQUIRE(args->group_size >= 1 || args->group_size == -1,
                "group_size is %" PRId64 ", expected at least 1, or -1", args->group_size);
    iop_weight_part *part = &job->part;
    IOP_TRY(iop_struct_read("part", args->part, part, sizeof *part));
    const iop_host_tensor tensors[] = {{"codes", &args->codes, IOP_TYPE(IOP_I32), false, false},
                                       {"scales", &args->scales, IOP_FLOATS, false, false},
                                       {"zeros", &args->zeros, IOP_TYPE(IOP_I32), true, false},
                                       {"column_groups", &args->column_groups, IOP_INDICES, true, false},
                                       {"column_order", &args->column_order, IOP_TYPE(IOP_I32), true, true},
                                       IOP_PART_TENSORS(part, true)};
    IOP_TRY(iop_check_host_tensors(tensors, IOP_COUNT(tensors)));
    IOP_TRY(iop_check_no_origin(part));
    IOP_REQUIRE(part->weight.rank == 2, "part.weight has rank %d, expected 2", part->weight.rank);

    iop_weight weight;
    iop_weight_piece piece;
    const int64_t block[2] = {1, args->group_size > 0 ? args->group_size : iop_max(1, 2 * part->weight.shape[1])};
    IOP_TRY(iop_describe_part(part, IOP_FORMAT_INT4, block, &weight, &piece));
    IOP_TRY(read_sources(args, &weight, job));
    return order_columns(args, &weight, job);
}

iop_status iop_import_int4(iop_context *ctx, const iop_import_int4_args *given, const iop_exec *exec) {
    iop_enter("import_int4");
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_import_int4_args args;
    iop_thread_pool pool;
    iop_call call;
    import_job job;
    IOP_TRY(iop_struct_read("args", given, &args, sizeof args));
    IOP_TRY(iop_begin_call(ctx, exec, &pool, &call));
    IOP_TRY(plan(&args, &job));
    iop_run_ranges(&call, &job, import_rows, job.part.weight.shape[0], job.part.weight.shape[1] * 2 * CODE_COST);
    return IOP_OK;
}
