/* DLPack's layout is frozen, so it is restated here and the library needs no header of theirs. */
#include "common/tensor_access.h"
#include "error.h"

typedef struct dlpack_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides;
    uint64_t byte_offset;
} dlpack_tensor;

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6, DL_FLOAT8_E4M3FN = 10 };

static int32_t dtype_of(const dlpack_tensor *source) {
    static const struct {
        uint8_t code;
        int32_t dtype;
    } types[] = {{DL_FLOAT, IOP_F32}, {DL_FLOAT, IOP_F16}, {DL_BFLOAT, IOP_BF16},
                 {DL_INT, IOP_I8},    {DL_INT, IOP_I32},   {DL_INT, IOP_I64},
                 {DL_UINT, IOP_U8},   {DL_BOOL, IOP_U8},   {DL_FLOAT8_E4M3FN, IOP_FP8_E4M3}};
    for (size_t i = 0; i < IOP_COUNT(types) && source->lanes == 1; i++) {
        if (types[i].code == source->code && iop_element_bytes(types[i].dtype) * 8 == source->bits)
            return types[i].dtype;
    }
    return IOP_DTYPE_NONE;
}

iop_status iop_tensor_from_dlpack(const void *dl_tensor, iop_tensor *tensor) {
    iop_enter("tensor_from_dlpack");
    IOP_REQUIRE(dl_tensor, "dl_tensor is NULL");
    IOP_REQUIRE(tensor, "tensor is NULL");
    dlpack_tensor source;
    memcpy(&source, dl_tensor, sizeof source);
    IOP_REQUIRE(source.ndim >= 0 && source.ndim <= IOP_MAX_RANK, "ndim is %d, expected 0 to %d", source.ndim,
                IOP_MAX_RANK);
    IOP_REQUIRE(source.shape || source.ndim == 0, "shape is NULL");
    const int32_t dtype = dtype_of(&source);
    if (dtype == IOP_DTYPE_NONE)
        return iop_fail(IOP_ERR_UNSUPPORTED, "the dtype with code %d, %d bits and %d lanes is not one of ours",
                        source.code, source.bits, source.lanes);
    if (source.device_type != DL_CPU && source.device_type != DL_CUDA && source.device_type != DL_CUDA_HOST)
        return iop_fail(IOP_ERR_UNSUPPORTED, "device_type is %d, expected the CPU or CUDA", source.device_type);

    char *data = source.data ? (char *)source.data + source.byte_offset : NULL;
    *tensor = source.ndim == 0 ? iop_tensor_1d(data, dtype, 1)
                               : iop_tensor_nd(data, dtype, source.ndim, source.shape, source.strides);
    if (source.device_type == DL_CUDA) {
        tensor->device_kind = IOP_DEVICE_CUDA;
        tensor->device_index = source.device_id;
    }
    return IOP_OK;
}
