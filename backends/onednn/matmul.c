#include "onednn/matmul.h"

/* Runs the call unless an earlier one has failed. */
#define THEN(call) (status = status == dnnl_success ? (call) : status)

static dnnl_data_type_t type_of(int32_t dtype) {
    switch (dtype) {
    case IOP_F16: return dnnl_f16;
    case IOP_BF16: return dnnl_bf16;
    case IOP_I8: return dnnl_s8;
    case IOP_U8: return dnnl_u8;
    default: return dnnl_f32;
    }
}

static dnnl_status_t create_stored_layout(const iop_block *b, iop_dnnl_layout *layout) {
    return dnnl_memory_desc_create_with_strides(layout, 2, (dnnl_dims_t){b->depth, b->columns},
                                                type_of(b->weight_dtype),
                                                (dnnl_dims_t){b->weight_strides[1], b->weight_strides[0]});
}

static iop_dnnl_const_layout layout_of(const_dnnl_memory_t memory) {
    iop_dnnl_const_layout layout = NULL;
    dnnl_memory_get_memory_desc(memory, &layout);
    return layout;
}

/* With a scratchpad of its own, a primitive may run on another thread than the one that made it. */
static dnnl_status_t describe(dnnl_engine_t engine, const iop_block *b, iop_dnnl_const_layout weight,
                              dnnl_primitive_desc_t *description) {
    iop_dnnl_layout x = NULL, sums = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
    THEN(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    THEN(dnnl_memory_desc_create_with_strides(&x, 2, (dnnl_dims_t){b->rows, b->depth}, type_of(b->x_dtype),
                                              (dnnl_dims_t){b->x_stride, 1}));
    THEN(dnnl_memory_desc_create_with_strides(&sums, 2, (dnnl_dims_t){b->rows, b->columns},
                                              b->weight_dtype == IOP_I8 ? dnnl_s32 : dnnl_f32,
                                              (dnnl_dims_t){b->sum_stride, 1}));
    THEN(dnnl_matmul_primitive_desc_create(description, engine, x, weight, NULL, sums, attributes));
    dnnl_memory_desc_destroy(x);
    dnnl_memory_desc_destroy(sums);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

dnnl_status_t iop_matmul_create(dnnl_engine_t engine, const iop_block *block, iop_matmul *matmul) {
    static const dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md, dnnl_query_dst_md,
                                           dnnl_query_scratchpad_md};
    *matmul = (iop_matmul){
        .shape = *block,
        .arguments = {
            {DNNL_ARG_SRC, NULL}, {DNNL_ARG_WEIGHTS, NULL}, {DNNL_ARG_DST, NULL}, {DNNL_ARG_SCRATCHPAD, NULL}}};
    iop_dnnl_layout stored = NULL;
    dnnl_primitive_desc_t description = NULL;
    dnnl_status_t status = create_stored_layout(block, &stored);
    THEN(describe(engine, block, block->reordered ? layout_of(block->reordered) : stored, &description));
    THEN(dnnl_primitive_create(&matmul->primitive, description));
    THEN(dnnl_stream_create(&matmul->stream, engine, dnnl_stream_default_flags));
    for (int i = 0; i < IOP_DNNL_ARGUMENTS; i++) {
        THEN(dnnl_memory_create(&matmul->arguments[i].memory, dnnl_primitive_desc_query_md(description, queries[i], 0),
                                engine, i == IOP_DNNL_SCRATCHPAD ? DNNL_MEMORY_ALLOCATE : DNNL_MEMORY_NONE));
    }
    dnnl_primitive_desc_destroy(description);
    dnnl_memory_desc_destroy(stored);
    return status;
}

void iop_matmul_destroy(iop_matmul *matmul) {
    for (int i = 0; i < IOP_DNNL_ARGUMENTS; i++)
        dnnl_memory_destroy(matmul->arguments[i].memory);
    dnnl_stream_destroy(matmul->stream);
    dnnl_primitive_destroy(matmul->primitive);
}

bool iop_matmul_fits(const iop_matmul *matmul, const iop_block *b) {
    const iop_block *a = &matmul->shape;
    if (a->rows != b->rows || a->columns != b->columns || a->depth != b->depth || a->x_stride != b->x_stride ||
        a->sum_stride != b->sum_stride || a->x_dtype != b->x_dtype || !a->reordered != !b->reordered)
        return false;
    if (b->reordered)
        return dnnl_memory_desc_equal(layout_of(matmul->arguments[IOP_DNNL_WEIGHT].memory), layout_of(b->reordered));
    return a->weight_strides[0] == b->weight_strides[0] && a->weight_strides[1] == b->weight_strides[1];
}

dnnl_status_t iop_matmul_run(const iop_matmul *matmul, const iop_block *block) {
    void *data[] = {(void *)block->x, (void *)block->weight, block->sums};
    dnnl_status_t status = dnnl_success;
    if (block->reordered) THEN(dnnl_memory_get_data_handle(block->reordered, &data[IOP_DNNL_WEIGHT]));
    for (size_t i = 0; i < IOP_COUNT(data); i++)
        THEN(dnnl_memory_set_data_handle(matmul->arguments[i].memory, data[i]));
    THEN(dnnl_primitive_execute(matmul->primitive, matmul->stream, IOP_DNNL_ARGUMENTS, matmul->arguments));
    return THEN(dnnl_stream_wait(matmul->stream));
}

static bool is_fast(const_dnnl_primitive_desc_t description) {
    const char *implementation = NULL;
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&implementation);
    return implementation && strncmp(implementation, "ref", 3) != 0;
}

bool iop_matmul_is_fast(dnnl_engine_t engine, const iop_block *block) {
    iop_dnnl_layout stored = NULL;
    dnnl_primitive_desc_t description = NULL;
    dnnl_status_t status = create_stored_layout(block, &stored);
    const bool fast = THEN(describe(engine, block, stored, &description)) == dnnl_success && is_fast(description);
    dnnl_primitive_desc_destroy(description);
    dnnl_memory_desc_destroy(stored);
    return fast;
}

static dnnl_status_t copy_into(dnnl_engine_t engine, const iop_block *block, iop_dnnl_const_layout stored,
                               dnnl_memory_t to) {
    dnnl_memory_t from = NULL;
    dnnl_primitive_desc_t description = NULL;
    dnnl_primitive_t reorder = NULL;
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_memory_create(&from, stored, engine, (void *)block->weight);
    THEN(dnnl_reorder_primitive_desc_create(&description, stored, engine, layout_of(to), engine, NULL));
    THEN(dnnl_primitive_create(&reorder, description));
    THEN(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    THEN(dnnl_primitive_execute(reorder, stream, 2, (dnnl_exec_arg_t[]){{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}));
    THEN(dnnl_stream_wait(stream));
    dnnl_stream_destroy(stream);
    dnnl_primitive_destroy(reorder);
    dnnl_primitive_desc_destroy(description);
    dnnl_memory_destroy(from);
    return status;
}

dnnl_status_t iop_matmul_reorder(dnnl_engine_t engine, const iop_block *block, dnnl_memory_t *reordered) {
    const dnnl_dims_t sizes = {block->depth, block->columns};
    iop_dnnl_layout stored = NULL, any = NULL, plain = NULL;
    dnnl_primitive_desc_t description = NULL;
    dnnl_status_t status = create_stored_layout(block, &stored);
    THEN(dnnl_memory_desc_create_with_tag(&any, 2, sizes, type_of(block->weight_dtype), dnnl_format_tag_any));
    THEN(dnnl_memory_desc_create_with_tag(&plain, 2, sizes, type_of(block->weight_dtype), dnnl_ab));
    THEN(describe(engine, block, any, &description));
    iop_dnnl_const_layout best =
        status == dnnl_success ? dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0) : NULL;
    if (best && !dnnl_memory_desc_equal(best, plain) && !dnnl_memory_desc_equal(best, stored)) {
        THEN(dnnl_memory_create(reordered, best, engine, DNNL_MEMORY_ALLOCATE));
        THEN(copy_into(engine, block, stored, *reordered));
    }
    dnnl_primitive_desc_destroy(description);
    dnnl_memory_desc_destroy(plain);
    dnnl_memory_desc_destroy(any);
    dnnl_memory_desc_destroy(stored);
    return status;
}
