/* Operators that write or move a paged cache [blocks, block_size, ...].
 *
 * Slot s is row s % block_size of block s / block_size. A negative slot is padding. Where one call writes a slot
 * twice, that slot's contents are unspecified.
 *
 * A cache is f32, f16, bf16, fp8 or i8. The last two hold value / scale, rounded to nearest even and saturated to
 * +-448 or +-127, and only they take a scale, of any float type: [1] or [Hkv], positive and given by the caller
 * (default 1); or [blocks, block_size, Hkv], which the write fills with each row's largest magnitude over 448 or 127,
 * or with 1 where that is zero in the scale's type. NaN is stored as NaN in fp8 and as 0 in i8. */
#ifndef INFEROP_CACHE_H
#define INFEROP_CACHE_H

#include "rope.h"

typedef enum iop_cache_layout {
    IOP_CACHE_ROWS = 0,
    /* [blocks, width/c, block_size, c], where c elements fill 32 bytes: value d is at [block, d/c, row, d%c] */
    IOP_CACHE_NZ = 1
} iop_cache_layout;

typedef struct iop_kv_write_args {
    size_t struct_size;
    iop_tensor k;       /* in    [T, Hkv, D]; f32, f16 or bf16 */
    iop_tensor v;       /* in    [T, Hkv, Dv]; k's type */
    iop_tensor slots;   /* in    [T]; i32 or i64 */
    iop_tensor k_cache; /* inout [blocks, block_size, Hkv, D] */
    iop_tensor v_cache; /* inout [blocks, block_size, Hkv, Dv] */
    iop_tensor k_scale; /* in?, or inout if per row */
    iop_tensor v_scale; /* likewise */
} iop_kv_write_args;

IOP_API iop_status iop_kv_write(iop_context *ctx, const iop_kv_write_args *args, const iop_exec *exec);
IOP_API iop_status iop_kv_write_query(iop_context *ctx, const iop_kv_write_args *args, const iop_exec *exec,
                                      iop_op_info *info);

typedef struct iop_norm_rope_cache_args {
    size_t struct_size;
    iop_tensor qkv;           /* in     [T, (Hq + 2 Hkv) D]; with tied_kv [T, (Hq + Hkv) D]; without caches [T, Hq D] */
    iop_tensor q_norm;        /* in?    [D]; any float type */
    iop_tensor k_norm;        /* in?    [D]; any float type */
    iop_tensor positions;     /* in?    as in iop_rope; without it and the table nothing is rotated */
    iop_tensor cos_sin_table; /* in?    as in iop_rope */
    iop_tensor slots;         /* in     [T], with the caches */
    iop_tensor k_cache;       /* inout? [blocks, block_size, Hkv, D]; absent where a layer shares another's cache */
    iop_tensor v_cache;       /* inout? the same shape */
    iop_tensor k_scale;       /* as in iop_kv_write */
    iop_tensor v_scale;
    iop_tensor q;    /* out [T, Hq, D]; qkv's type */
    int64_t q_heads; /* Hq */
    int64_t mrope_section[3];
    double eps; /* required if anything is normalised */
    int32_t style;
    int32_t mrope_interleaved;
    int32_t tied_kv;     /* v is k before its norm */
    int32_t normalize_v; /* each head of v gets rms_norm without a weight */
} iop_norm_rope_cache_args;

/* One pass from a fused projection to the cache: each head of q and k gets rms_norm, if it has a weight, and then
 * rope; k and v go to the caches as in iop_kv_write. */
IOP_API iop_status iop_norm_rope_cache(iop_context *ctx, const iop_norm_rope_cache_args *args, const iop_exec *exec);
IOP_API iop_status iop_norm_rope_cache_query(iop_context *ctx, const iop_norm_rope_cache_args *args,
                                             const iop_exec *exec, iop_op_info *info);

typedef struct iop_cache_gather_args {
    size_t struct_size;
    iop_tensor cache;       /* in  [blocks, block_size, Hkv, D], [blocks, block_size, width] or NZ */
    iop_tensor cache_scale; /* in? a cache without heads takes only [1] */
    iop_tensor slots;       /* in  [T] */
    iop_tensor out;         /* out [T, Hkv, D] or [T, width]; any float type */
    int32_t cache_layout;   /* iop_cache_layout */
    int32_t out_dtype;      /* default: the type that `out` has */
} iop_cache_gather_args;

/* Reads slots into dense rows, with their scales applied. A negative slot gives zeros. */
IOP_API iop_status iop_cache_gather(iop_context *ctx, const iop_cache_gather_args *args, const iop_exec *exec);
IOP_API iop_status iop_cache_gather_query(iop_context *ctx, const iop_cache_gather_args *args, const iop_exec *exec,
                                          iop_op_info *info);

typedef struct iop_cache_copy_args {
    size_t struct_size;
    iop_tensor cache;       /* inout as in iop_cache_gather */
    iop_tensor cache_scale; /* in?, or inout if per row */
    iop_tensor src_slots;   /* in    [T] */
    iop_tensor dst_slots;   /* in    [T] */
    int32_t cache_layout;   /* iop_cache_layout */
    int32_t reserved;
} iop_cache_copy_args;

/* Copies slots bit for bit, row scales too, as if all reads came before all writes. A pair with a negative slot is
 * skipped. */
IOP_API iop_status iop_cache_copy(iop_context *ctx, const iop_cache_copy_args *args, const iop_exec *exec);
IOP_API iop_status iop_cache_copy_query(iop_context *ctx, const iop_cache_copy_args *args, const iop_exec *exec,
                                        iop_op_info *info);

#endif
