/* oneDNN 3 made descriptors opaque and dropped the operation's own. This gives version 2 the same calls. */
#ifndef IOP_ONEDNN_VERSIONS_H
#define IOP_ONEDNN_VERSIONS_H

#include <oneapi/dnnl/dnnl.h>
#include <stdlib.h>

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t iop_dnnl_layout;
typedef const_dnnl_memory_desc_t iop_dnnl_const_layout;
#else
typedef dnnl_memory_desc_t *iop_dnnl_layout;
typedef const dnnl_memory_desc_t *iop_dnnl_const_layout;

static inline dnnl_status_t dnnl_memory_desc_create_with_strides(iop_dnnl_layout *layout, int rank,
                                                                 const dnnl_dims_t sizes, dnnl_data_type_t type,
                                                                 const dnnl_dims_t strides) {
    *layout = malloc(sizeof **layout);
    return *layout ? dnnl_memory_desc_init_by_strides(*layout, rank, sizes, type, strides) : dnnl_out_of_memory;
}

static inline dnnl_status_t dnnl_memory_desc_create_with_tag(iop_dnnl_layout *layout, int rank, const dnnl_dims_t sizes,
                                                             dnnl_data_type_t type, dnnl_format_tag_t tag) {
    *layout = malloc(sizeof **layout);
    return *layout ? dnnl_memory_desc_init_by_tag(*layout, rank, sizes, type, tag) : dnnl_out_of_memory;
}

static inline void dnnl_memory_desc_destroy(iop_dnnl_layout layout) {
    free(layout);
}

static inline dnnl_status_t dnnl_matmul_primitive_desc_create(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                                              iop_dnnl_const_layout x, iop_dnnl_const_layout weight,
                                                              iop_dnnl_const_layout bias, iop_dnnl_const_layout sums,
                                                              const_dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    const dnnl_status_t status = dnnl_matmul_desc_init(&matmul, x, weight, bias, sums);
    return status == dnnl_success ? dnnl_primitive_desc_create(description, &matmul, attributes, engine, NULL) : status;
}
#endif

#endif
