#include "ops/table.h"

#define ARGS iop_gather_rows_args
static const iop_arg arguments[] = {
    QUANTISED_WEIGHT(table, "[N, K]"),
    INDEX(ids, IN, "[T]", table),
    TENSOR(out, OUT, IOP_FLOATS, "[T, K]"),
    OPTIONAL_FLOAT(scale),
    INTS(scale_block, 2),
    INTS(scale_origin, 2),
    ENUM(format, iop_format_names),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->gather_rows;
    const iop_weight_args stored = {&a->table_scale, &a->table_zero, a->format, a->scale_block, a->scale_origin};
    const iop_weight *table;
    IOP_TRY(iop_expect_weight(v, &a->table, &stored, DIMS(SOME, SOME), &table));
    EXPECT(a->ids, ANY);
    if (!a->out_dtype) a->out_dtype = iop_gathered_dtype(&a->out, &a->table);
    OUTPUT(a->out, a->out_dtype, a->ids.shape[0], table->columns);
    if (!a->scale.given) a->scale = iop_given_float(1);
    v->empty = a->ids.shape[0] == 0;
    return IOP_OK;
}

static iop_status check_indices(const iop_any_args *args) {
    return iop_check_range("ids", &args->gather_rows.ids, -1, args->gather_rows.table.shape[0], "the rows of table");
}

DEFINE_OPERATOR(gather_rows, .validate = validate, .check_indices = check_indices);
