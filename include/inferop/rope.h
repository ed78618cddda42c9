/* Rotary position embedding, and its tables. */
#ifndef INFEROP_ROPE_H
#define INFEROP_ROPE_H

#include "context.h"

typedef enum iop_rope_style {
    IOP_ROPE_HALF = 0,       /* pair i is (i, i + R/2) */
    IOP_ROPE_INTERLEAVED = 1 /* pair i is (2i, 2i + 1) */
} iop_rope_style;

typedef struct iop_rope_args {
    size_t struct_size;
    iop_tensor q;              /* inout  [T, Hq, D]; f32, f16 or bf16 */
    iop_tensor k;              /* inout? [T, Hkv, D]; q's type */
    iop_tensor positions;      /* in     [T], or [3, T] with mrope_section; i32 or i64 */
    iop_tensor cos_sin_table;  /* in     [max_positions, R]: R/2 cosines, then R/2 sines; any float type; R <= D */
    int64_t mrope_section[3];  /* how many pairs take their position from each row; they add up to R/2 */
    int32_t style;             /* iop_rope_style */
    int32_t mrope_interleaved; /* pair i takes row a = i % 3 if i < 3 * mrope_section[a], else row 0 */
} iop_rope_args;

/* Turns each pair (a, b) of a head's first R values into (a cos - b sin, b cos + a sin), in place.
 * A token with a negative position, in any row, is not rotated. */
IOP_API iop_status iop_rope(iop_context *ctx, const iop_rope_args *args, const iop_exec *exec);
IOP_API iop_status iop_rope_query(iop_context *ctx, const iop_rope_args *args, const iop_exec *exec, iop_op_info *info);

typedef struct iop_rope_config {
    size_t struct_size;
    const char *json;       /* the text of a model's config.json, or the part of it that concerns rope */
    size_t json_size;       /* default: up to the first NUL */
    const char *layer_type; /* required where the settings are per layer type */
    int64_t head_size;      /* D; for MLA, the size of the rotary part */
    int64_t max_positions;  /* rows of the table; default: max_position_embeddings */
} iop_rope_config;

/* The first three fields go to the operators' arguments of the same names. */
typedef struct iop_rope_table {
    size_t struct_size;
    iop_tensor cos_sin_table; /* f32, on the context's device */
    int64_t mrope_section[3];
    int32_t mrope_interleaved;
    int32_t reserved;
    double amplitude;              /* the factor that the cosines and sines already hold */
    double attention_scale_factor; /* for DeepSeek, what multiplies 1 / sqrt(head size); otherwise 1 */
} iop_rope_table;

/* Builds a table in double precision. Set table->struct_size first. */
IOP_API iop_status iop_rope_table_create(iop_context *ctx, const iop_rope_config *config, iop_rope_table *table);

/* Frees the table's memory and zeroes its tensor; a zeroed one is allowed. */
IOP_API void iop_rope_table_release(iop_context *ctx, iop_rope_table *table);

/* What a program's own kind of rope reads and writes. */
typedef struct iop_rope_kind_args {
    size_t struct_size;
    const char *settings_json; /* the object that named the kind */
    int64_t rotary_size;       /* R */
    int64_t max_positions;
    double theta;
    double *frequencies; /* inout [R/2], holding theta^(-2i/R) */
    double *amplitude;   /* inout, holding 1 */
} iop_rope_kind_args;

/* Returns NULL, or why the settings are refused. */
typedef const char *iop_rope_kind_fn(void *user, const iop_rope_kind_args *args);

/* Makes `name` a rope_type of this context. It comes before a built-in or earlier kind of that name, so a later
 * release that builds the kind in changes nothing. */
IOP_API iop_status iop_rope_register_kind(iop_context *ctx, const char *name, iop_rope_kind_fn *kind, void *user);

#endif
