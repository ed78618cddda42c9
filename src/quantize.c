/* iop_quantize: its checks, and the work's division among threads. */
#include "cpu/runner.h"
#include "ops/table.h"
#include "ops/validation.h"
#include "quantize_block.h"
#include "quantize_check.h"

/* A value takes about as long as streaming this many bytes. */
#define VALUE_COST 32

typedef struct quantize_job {
    iop_tensor values; /* [H, N, K] */
    iop_weight weight;
    iop_weight_piece piece;
    float limit;
    atomic_bool *unfit;
} quantize_job;

/* The row's first column that is NaN or beyond the limit; -1 if there is none. */
static int64_t unfit_column(const quantize_job *job, int64_t row) {
    const int64_t start = iop_row_offset(&job->values, row);
    for (int64_t column = 0; column < job->weight.columns; column++) {
        if (!(fabsf(iop_float_at(&job->values, start + column)) <= job->limit)) return column;
    }
    return -1;
}

static void scan_rows(const iop_call *call, const void *data, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const quantize_job *job = data;
    for (int64_t row = first; row < end; row++) {
        if (unfit_column(job, row) >= 0) atomic_store(job->unfit, true);
    }
}

static iop_status check_values_fit(const iop_call *call, quantize_job job, int32_t rank) {
    atomic_bool unfit = false;
    job.limit = iop_quantize_limit(&job.weight);
    job.unfit = &unfit;
    iop_run_ranges(call, &job, scan_rows, iop_row_count(&job.values), job.weight.columns * VALUE_COST / 4);
    if (!atomic_load(&unfit)) return IOP_OK;
    int64_t row = 0;
    while (unfit_column(&job, row) < 0)
        row++;
    const int64_t index[3] = {row / job.weight.rows, row % job.weight.rows, unfit_column(&job, row)};
    return iop_fail(IOP_ERR_INVALID, "values%s is %g, expected a finite value of magnitude at most %g",
                    iop_format_shape(rank, index + 3 - rank).text,
                    iop_float_at(&job.values, iop_row_offset(&job.values, row) + index[2]), job.limit);
}

static void convert_rows(const iop_call *call, const void *data, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const quantize_job *job = data;
    for (int64_t row = first; row < end; row++) {
        const int64_t from = iop_row_offset(&job->values, row), to = iop_row_offset(&job->piece.weight, row);
        for (int64_t column = 0; column < job->weight.columns; column++)
            iop_set_float(&job->piece.weight, to + column, iop_float_at(&job->values, from + column));
    }
}

static void quantize_row_blocks(const iop_call *call, const void *data, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const quantize_job *job = data;
    const int64_t per_matrix = job->piece.scale.shape[1];
    for (int64_t item = first; item < end; item++)
        iop_quantize_blocks(&job->values, &job->weight, item / per_matrix, item % per_matrix);
}

static iop_status describe(const iop_quantize_args *args, iop_weight_part *part) {
    static const int32_t stored_types[] = {IOP_DTYPE_NONE, IOP_I8, IOP_FP8_E4M3, IOP_U8, IOP_U8};
    const iop_tensor *values = &args->values;
    iop_extent extent;
    iop_weight weight;
    IOP_REQUIRE(args->reserved == 0, "reserved is %d, expected 0", args->reserved);
    IOP_TRY(iop_start_weight(args->format, args->scale_block, &weight));
    IOP_REQUIRE(iop_present(values), "values is absent");
    IOP_TRY(iop_check_tensor("values", values, IOP_FLOATS, false, &extent));
    IOP_REQUIRE((values->rank == 2 || values->rank == 3) && iop_row_count(values) > 0 && iop_row_length(values) > 0,
                "values has shape %s, expected [N, K] or [H, N, K] with no size of 0",
                iop_format_shape(values->rank, values->shape).text);
    const int32_t rank = values->rank;
    const int64_t columns = iop_row_length(values), per_element = iop_values_per_element(args->format);
    IOP_REQUIRE(columns % per_element == 0, "values has %" PRId64 " columns, expected an even number for format %s",
                columns, iop_format_names[args->format]);

    int64_t shape[3];
    memcpy(shape, values->shape, (size_t)rank * sizeof *shape);
    shape[rank - 1] /= per_element;
    const bool dense = args->format == IOP_FORMAT_DENSE;
    *part = (iop_weight_part){.struct_size = sizeof *part};
    part->weight = iop_tensor_nd(NULL, dense ? values->dtype : stored_types[args->format], rank, shape, NULL);
    if (dense) return IOP_OK;
    shape[rank - 2] = iop_ceil_div(shape[rank - 2], weight.scale_block[0]);
    shape[rank - 1] = iop_ceil_div(columns, weight.scale_block[1]);
    part->scale = iop_tensor_nd(NULL, args->format == IOP_FORMAT_MXFP4 ? IOP_U8 : IOP_F32, rank, shape, NULL);
    return IOP_OK;
}

iop_status iop_quantize_describe(const iop_quantize_args *given, iop_weight_part *part) {
    iop_enter("quantize_describe");
    iop_quantize_args args;
    iop_weight_part described;
    IOP_TRY(iop_struct_read("args", given, &args, sizeof args));
    IOP_TRY(iop_struct_check_output("part", part));
    IOP_TRY(describe(&args, &described));
    iop_struct_write(part, &described, sizeof described);
    return IOP_OK;
}

static iop_status plan(const iop_quantize_args *args, quantize_job *job) {
    iop_weight_part part, expected;
    IOP_TRY(describe(args, &expected));
    IOP_TRY(iop_struct_read("part", args->part, &part, sizeof part));
    const iop_host_tensor tensors[] = {{"values", &args->values, IOP_FLOATS, false, false},
                                       IOP_PART_TENSORS(&part, true)};
    IOP_TRY(iop_check_host_tensors(tensors, IOP_COUNT(tensors)));
    IOP_TRY(iop_check_no_origin(&part));
    IOP_TRY(iop_check_shape("part.weight", &part.weight, expected.weight.rank, expected.weight.shape));
    job->values = args->values;
    if (job->values.rank == 2) iop_insert_axis(&job->values, 0, 1);
    return iop_describe_part(&part, args->format, args->scale_block, &job->weight, &job->piece);
}

iop_status iop_quantize(iop_context *ctx, const iop_quantize_args *given, const iop_exec *exec) {
    iop_enter("quantize");
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_quantize_args args;
    iop_thread_pool pool;
    iop_call call;
    quantize_job job = {0};
    IOP_TRY(iop_struct_read("args", given, &args, sizeof args));
    IOP_TRY(iop_begin_call(ctx, exec, &pool, &call));
    IOP_TRY(plan(&args, &job));
    IOP_TRY(check_values_fit(&call, job, args.values.rank));

    const bool dense = args.format == IOP_FORMAT_DENSE;
    const int64_t rows = iop_row_count(&job.values), items = dense ? rows : iop_row_count(&job.piece.scale);
    iop_run_ranges(&call, &job, dense ? convert_rows : quantize_row_blocks, items,
                   rows / items * job.weight.columns * VALUE_COST);
    return IOP_OK;
}
