/* iop_dequantize. */
#include "cpu/runner.h"
#include "ops/validation.h"
#include "quantize_block.h"
#include "quantize_check.h"

/* A value takes about as long as streaming this many bytes. */
#define VALUE_COST 16

typedef struct decode_job {
    iop_weight weight;
    iop_weight_piece piece;
    iop_tensor out; /* [H, N, K], with any stride along K */
} decode_job;

/* The entry of scales or zeros that covers a row's block of columns. */
static float entry_at(const decode_job *job, const iop_tensor *entries, int64_t row, int64_t column_block) {
    const iop_weight *weight = &job->weight;
    const int64_t row_block = (row % weight->rows + job->piece.scale_origin[0]) / weight->scale_block[0];
    return iop_float_at(entries,
                        row / weight->rows * entries->strides[0] + row_block * entries->strides[1] + column_block);
}

/* In double, which holds every power of two that mxfp4 can name. */
static double scale_at(const decode_job *job, int64_t row, int64_t column_block) {
    if (job->weight.format == IOP_FORMAT_DENSE) return 1;
    const float scale = entry_at(job, &job->piece.scale, row, column_block);
    return job->weight.format == IOP_FORMAT_MXFP4 ? ldexp(1, (int)scale - 127) : scale;
}

static float code_at(const decode_job *job, int64_t start, int64_t column, float zero) {
    if (iop_values_per_element(job->weight.format) == 1) return iop_float_at(&job->piece.weight, start + column);
    const int nibble = ((const uint8_t *)job->piece.weight.data)[start + column / 2] >> (column % 2 * 4) & 15;
    if (job->weight.format == IOP_FORMAT_INT4) return (float)nibble - zero;
    return iop_f32_from_bits(iop_f32_bits(iop_e2m1_magnitudes[nibble & 7]) | (uint32_t)(nibble & 8) << 28);
}

static void decode_row(const decode_job *job, int64_t row) {
    const int64_t columns = job->weight.columns;
    const int64_t width = job->weight.format == IOP_FORMAT_DENSE ? columns : job->weight.scale_block[1];
    const int64_t from = iop_row_offset(&job->piece.weight, row), to = iop_row_offset(&job->out, row);
    for (int64_t column = 0, block = 0; column < columns; block++) {
        const int64_t end = column + iop_min(columns - column, block ? width : width - job->piece.scale_origin[1]);
        const double scale = scale_at(job, row, block);
        const float zero = iop_present(&job->piece.zero) ? entry_at(job, &job->piece.zero, row, block) : 8;
        for (; column < end; column++)
            iop_set_float(&job->out, to + column * job->out.strides[2],
                          (float)(code_at(job, from, column, zero) * scale));
    }
}

static void decode_rows(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    for (int64_t row = first; row < end; row++)
        decode_row(job, row);
}

static iop_status plan(const iop_dequantize_args *args, decode_job *job) {
    iop_weight_part part;
    IOP_REQUIRE(args->transposed == 0 || args->transposed == 1, "transposed is %d, expected 0 or 1", args->transposed);
    IOP_TRY(iop_struct_read("part", args->part, &part, sizeof part));
    IOP_REQUIRE(part.weight.layout != IOP_LAYOUT_PACKED,
                "part.weight is a handle, expected a part as stored: see iop_unpack");
    const iop_host_tensor tensors[] = {IOP_PART_TENSORS(&part, false), {"out", &args->out, IOP_FLOATS, false, true}};
    IOP_TRY(iop_check_host_tensors(tensors, IOP_COUNT(tensors)));
    IOP_TRY(iop_describe_part(&part, args->format, args->scale_block, &job->weight, &job->piece));

    const iop_weight *weight = &job->weight;
    const int64_t shape[3] = {weight->matrices, args->transposed ? weight->columns : weight->rows,
                              args->transposed ? weight->rows : weight->columns};
    IOP_TRY(iop_check_shape("out", &args->out, part.weight.rank, shape + 3 - part.weight.rank));
    job->out = args->out;
    if (job->out.rank == 2) iop_insert_axis(&job->out, 0, 1);
    if (args->transposed) job->out = iop_tensor_transpose(job->out, 1, 2);
    return IOP_OK;
}

iop_status iop_dequantize(iop_context *ctx, const iop_dequantize_args *given, const iop_exec *exec) {
    iop_enter("dequantize");
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_dequantize_args args;
    iop_thread_pool pool;
    iop_call call;
    decode_job job;
    IOP_TRY(iop_struct_read("args", given, &args, sizeof args));
    IOP_TRY(iop_begin_call(ctx, exec, &pool, &call));
    IOP_TRY(plan(&args, &job));
    iop_run_ranges(&call, &job, decode_rows, iop_row_count(&job.out), job.weight.columns * VALUE_COST);
    return IOP_OK;
}
