/* Turns a checkpoint's tensors into what the operators take: vectors on the device, and matrices packed in handles. */
#ifndef GENERATE_LOADER_H
#define GENERATE_LOADER_H

#include "arena.h"
#include "checkpoint/checkpoint.h"
#include "parallel/share.h"

typedef struct load_options {
    int64_t group_size;  /* values of a row that share a scale in int8 or int4; 0 for the format's default */
    int32_t format;      /* into which the layers' float matrices are quantised; dense leaves them as stored */
    int32_t activations; /* iop_activations, for every quantised matrix */
    int32_t dtype;       /* of quantised matrices that an operator needs as floats */
    bool quantizes_head; /* into `format` too */
    bool expands;        /* latent attention may take its expanded path */
} load_options;

typedef struct loader {
    checkpoint *source;
    const model_share *share;
    arena *memory;
    load_options options;
    char prefix[64]; /* of the names of the tensors being loaded */
} loader;

/* A matrix as the checkpoint holds it. Its tensors may be unaligned. */
typedef struct stored_matrix {
    iop_tensor weight, scale; /* without a scale it holds floats */
    bool transposed;          /* floats of shape [K, N] */
    int64_t scale_origin[2];  /* of a slice, as in iop_weight_part */
} stored_matrix;

typedef struct projection {
    iop_tensor weight; /* a handle */
    iop_tensor bias;   /* may be absent */
    int32_t activations;
} projection;

/* One of the modules whose matrices are joined into a projection. */
typedef struct projection_part {
    const char *name;
    int64_t rows;
    range kept; /* of the rows, by this rank */
} projection_part;

typedef struct tensor_name {
    char text[192];
} tensor_name;

/* The loader's prefix and both strings, joined. */
tensor_name full_name(const loader *l, const char *module, const char *suffix);

/* As checkpoint_take. */
iop_tensor take(const loader *l, const char *module, const char *suffix, iop_tensor like);
stored_matrix take_matrix(const loader *l, const char *module, int64_t rows, int64_t columns);

/* The rows (axis 0) or columns of a matrix from take_matrix. */
stored_matrix slice_matrix(const loader *l, stored_matrix matrix, int32_t axis, range kept);

/* Entries of the first axis of the tensor that `take` gives. */
iop_tensor load_rows(const loader *l, const char *module, const char *suffix, iop_tensor like, range kept);

iop_tensor load_vector(const loader *l, const char *module, const char *suffix, int64_t size);
float load_scalar(const loader *l, const char *name);
float largest_magnitude(const loader *l, const char *name, int64_t size);

/* A table for iop_gather_rows. On the host it is a view of the checkpoint, of which only the rows used are read. */
iop_tensor load_table(const loader *l, const char *module, int64_t rows, int64_t columns);

/* The matrix's values as aligned floats [N, K] on the host, which may live in `scratch`. */
iop_tensor matrix_values(const loader *l, stored_matrix matrix, arena *scratch);

/* One handle of the matrices, joined and stacked as by iop_pack. Only one of them is converted at a time.
 * `module` names them in a failure. */
projection pack_matrices(const loader *l, const char *module, const stored_matrix *matrices, int64_t count,
                         int64_t stack);

/* Joins up to three modules, so that one product serves them all. */
projection load_projection(const loader *l, const projection_part *parts, size_t count, int64_t columns, bool has_bias);

/* Some of a module's columns, whose product is one part of a sum over the ranks. Only the first part has the bias. */
projection load_columns(const loader *l, const char *module, int64_t rows, int64_t columns, range kept, bool has_bias);

/* The same loader, but for a matrix that is not to be quantised. */
static inline loader keeping_floats(const loader *l) {
    loader same = *l;
    same.options.format = IOP_FORMAT_DENSE;
    return same;
}

#endif
