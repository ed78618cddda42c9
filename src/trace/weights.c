/* Saves weights as a checkpoint would store them: joined into one tensor where the arguments can describe that, and
 * otherwise part by part. */
#include <stdio.h>
#include <stdlib.h>

#include "cases/format.h"
#include "ops/table.h"
#include "trace/case_writer.h"
#include "trace/snapshot.h"
#include "weight.h"

#define MAX_WEIGHTS 3

enum { VALUES, SCALES, ZEROS, MEMBERS };
static const char *const suffixes[MEMBERS] = {"", "_scale", "_zero"};

typedef struct argument {
    const iop_arg *arg;
    const iop_tensor *tensor;
    const iop_weight *weight;
    const iop_selection *selection; /* of its matrices or, if it has rank 2, of its rows */
    bool by_rows;
} argument;

static iop_tensor *member(const iop_weight_piece *piece, int which) {
    const iop_tensor *const members[MEMBERS] = {&piece->weight, &piece->scale, &piece->zero};
    return (iop_tensor *)members[which];
}

static int64_t piece_count(const iop_weight *weight) {
    return weight->piece_step ? weight->matrices * weight->piece_step : weight->pieces_per_matrix;
}

static iop_tensor without_first_axis(iop_tensor tensor) {
    return iop_tensor_nd(tensor.data, tensor.dtype, tensor.rank - 1, tensor.shape + 1, tensor.strides + 1);
}

const iop_weight *iop_snapshot_weight(const iop_snapshot *s, const iop_arg *arg) {
    const iop_tensor *tensor = iop_snapshot_field(s, &s->args, arg->name);
    for (int32_t i = 0; i < s->validation.plain_weight_count; i++) {
        if (s->validation.plain_weights[i].field == tensor) return &s->validation.plain_weights[i].weight;
    }
    return tensor ? iop_weight_of(tensor) : NULL;
}

/* Whether the pieces' scales, laid end to end, are the scales of the whole. */
static bool pieces_join(const iop_weight *weight) {
    if (weight->format == IOP_FORMAT_DENSE) return true;
    const iop_weight_piece *first = weight->pieces;
    for (const iop_weight_piece *piece = first; piece < first + piece_count(weight); piece++) {
        const int64_t row_in_block = (first->scale_origin[0] + piece->first_row) % weight->scale_block[0];
        if (piece->scale.dtype != first->scale.dtype || piece->zero.dtype != first->zero.dtype ||
            piece->scale_origin[0] != row_in_block || (piece->first_row > 0 && row_in_block != 0) ||
            piece->scale_origin[1] != first->scale_origin[1])
            return false;
    }
    return true;
}

bool iop_has_separable_rows(const iop_weight *weight) {
    return weight->scale_block[0] <= 1 && pieces_join(weight);
}

/* Turns rows into matrices of one row, so that they are selected as experts are. */
static iop_weight_piece rows_as_matrices(iop_weight_piece piece) {
    for (int which = 0; which < MEMBERS; which++) {
        if (iop_present(member(&piece, which)))
            *member(&piece, which) = iop_tensor_transpose(*member(&piece, which), 0, 1);
    }
    piece.first_matrix = piece.first_row;
    piece.first_row = 0;
    return piece;
}

/* How many of the piece's matrices, or rows, are kept. */
static int64_t kept_in(const argument *w, const iop_weight_piece *piece) {
    const int64_t first = w->by_rows ? piece->first_row : piece->first_matrix;
    int64_t count = 0;
    for (int64_t i = 0; i < piece->weight.shape[w->by_rows]; i++)
        count += iop_place_of(w->selection, first + i) >= 0;
    return count;
}

/* Gives the piece of a packed weight its values, in memory that the caller frees. */
static void unpack(iop_snapshot *s, const argument *w, int64_t index, iop_weight_piece *piece) {
    const iop_handle *handle = w->tensor->data;
    iop_tensor parts[MEMBERS] = {{0}};
    for (int which = 0; which < MEMBERS; which++) {
        iop_tensor *tensor = member(piece, which);
        if (!iop_present(tensor)) continue;
        void *data =
            malloc((size_t)(iop_row_count(tensor) * iop_row_length(tensor) * iop_element_bytes(tensor->dtype)));
        iop_snapshot_allocated(s, data);
        *tensor = iop_tensor_nd(data, tensor->dtype, tensor->rank, tensor->shape, NULL);
        parts[which] = handle->part_rank == 2 ? without_first_axis(*tensor) : *tensor;
    }
    const iop_weight_part part = {
        sizeof part, parts[VALUES], parts[SCALES], parts[ZEROS], {piece->scale_origin[0], piece->scale_origin[1]}};
    const iop_exec exec = {.struct_size = sizeof exec, .stream = s->stream};
    if (!iop_snapshot_failed(s)) iop_snapshot_succeeded(s, iop_unpack(s->ctx, w->tensor, index, &part, &exec));
}

/* Copies the kept matrices of a piece to the same rows of `to`, whose matrices are numbered from `to->first_matrix`. */
static void copy_piece(iop_snapshot *s, const argument *w, int64_t index, const iop_weight_piece *to) {
    iop_weight_piece from = w->weight->pieces[index];
    if (w->weight->packed) unpack(s, w, index, &from);
    const iop_weight_piece source = w->by_rows ? rows_as_matrices(from) : from;
    for (int64_t matrix = 0; matrix < source.weight.shape[0] && !iop_snapshot_failed(s); matrix++) {
        const int64_t place = iop_place_of(w->selection, source.first_matrix + matrix);
        for (int which = 0; place >= 0 && which < MEMBERS && iop_present(member(&source, which)); which++) {
            const iop_tensor rows = iop_tensor_slice(*member(&source, which), 0, matrix, 1);
            int64_t first = source.first_row - to->first_row;
            if (which != VALUES) first = (first + to->scale_origin[0]) / w->weight->scale_block[0];
            const iop_tensor whole = iop_tensor_slice(*member(to, which), 0, place - to->first_matrix, 1);
            const iop_tensor destination = iop_tensor_slice(whole, 1, first, rows.shape[1]);
            iop_snapshot_copy(s, &destination, &rows);
        }
    }
    for (int which = 0; w->weight->packed && which < MEMBERS; which++)
        free(member(&from, which)->data);
}

/* Adds tensors of the shapes that `like` has, named with `number` unless it is negative, and points `like` at them. */
static void add_tensors(iop_snapshot *s, const argument *w, int64_t number, int32_t rank, iop_weight_piece *like) {
    for (int which = 0; which < MEMBERS && iop_present(member(like, which)); which++) {
        char name[40];
        const int length = snprintf(name, sizeof name, "%s%s", w->arg->name, suffixes[which]);
        if (number >= 0) (void)snprintf(name + length, sizeof name - (size_t)length, ".%" PRId64, number);
        iop_tensor *tensor = member(like, which);
        tensor->data = NULL;
        *tensor = iop_snapshot_add(s, CASE_INPUT_PREFIX, name, rank == 2 ? without_first_axis(*tensor) : *tensor);
        if (tensor->rank == 2) iop_insert_axis(tensor, 0, 1);
    }
}

static void save_joined(iop_snapshot *s, const argument *w) {
    const iop_weight *weight = w->weight;
    iop_weight_piece whole = weight->pieces[0];
    const int64_t rows = w->by_rows ? w->selection->kept : weight->rows;
    for (int which = 0; which < MEMBERS && iop_present(member(&whole, which)); which++) {
        int64_t *shape = member(&whole, which)->shape;
        shape[0] = w->by_rows ? 1 : iop_kept_count(w->selection, weight->matrices);
        shape[1] = which == VALUES ? rows : iop_ceil_div(whole.scale_origin[0] + rows, weight->scale_block[0]);
    }
    add_tensors(s, w, -1, w->tensor->rank, &whole);
    if (w->by_rows) whole = rows_as_matrices(whole);
    for (int64_t i = 0; i < piece_count(weight) && !iop_snapshot_failed(s); i++) {
        if (kept_in(w, &weight->pieces[i]) > 0) copy_piece(s, w, i, &whole);
    }
}

static void save_parts(iop_snapshot *s, const argument *w) {
    const iop_weight *weight = w->weight;
    cJSON *layout = cJSON_AddObjectToObject(s->params, w->arg->name);
    const int64_t stack = weight->piece_step ? iop_kept_count(w->selection, weight->matrices) : 0;
    iop_add_param(s, layout, "format", cJSON_CreateString(iop_format_names[weight->format]));
    iop_add_param(s, layout, "scale_block", iop_json_integers(weight->scale_block, 2));
    iop_add_param(s, layout, "stack", iop_json_integers(&stack, 1));
    cJSON *origins = cJSON_AddArrayToObject(layout, "scale_origins");
    for (int64_t i = 0, number = 0; i < piece_count(weight) && !iop_snapshot_failed(s); i++) {
        iop_weight_piece part = weight->pieces[i];
        const int64_t matrices = kept_in(w, &part);
        if (matrices == 0) continue;
        for (int which = 0; which < MEMBERS && iop_present(member(&part, which)); which++)
            member(&part, which)->shape[0] = matrices;
        part.first_matrix = stack ? iop_place_of(w->selection, part.first_matrix) : 0;
        add_tensors(s, w, number++, stack ? 2 : w->tensor->rank, &part);
        iop_add_param(s, origins, NULL, iop_json_integers(part.scale_origin, 2));
        copy_piece(s, w, i, &part);
    }
}

/* A block that reaches past the end of a matrix may as well be larger. */
static bool has_same_blocks(const iop_weight *weight, const int64_t block[2]) {
    const int64_t sizes[2] = {weight->rows, weight->columns};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t own = weight->scale_block[axis], origin = weight->pieces->scale_origin[axis];
        if (own != block[axis] && own < origin + sizes[axis]) return false;
    }
    return true;
}

/* Sets the one format, block and origin that a call's arguments have for all its weights, or clears them. */
static bool describe_in_arguments(iop_snapshot *s, const argument *weights, size_t count) {
    int32_t *format = iop_snapshot_field(s, &s->args, "format");
    if (!format) return true;
    int64_t *block_field = iop_snapshot_field(s, &s->args, "scale_block");
    int64_t *origin_field = iop_snapshot_field(s, &s->args, "scale_origin");
    int64_t block[2] = {0, 0};
    for (size_t i = 0; i < 2 * count; i++)
        block[i % 2] = iop_max(block[i % 2], weights[i / 2].weight->scale_block[i % 2]);
    bool fits = true;
    for (const argument *w = weights; w < weights + count; w++) {
        if (w->arg->dtypes == IOP_FLOATS) continue; /* dense, whatever the format */
        const int64_t *origin = w->weight->pieces->scale_origin;
        fits = fits && w->weight->format == weights->weight->format && pieces_join(w->weight) &&
               has_same_blocks(w->weight, block) && (origin_field || (!origin[0] && !origin[1]));
    }
    *format = fits ? weights->weight->format : IOP_FORMAT_DENSE;
    for (int axis = 0; axis < 2; axis++) {
        block_field[axis] = fits ? block[axis] : 0;
        if (origin_field) origin_field[axis] = fits ? weights->weight->pieces->scale_origin[axis] : 0;
    }
    return fits;
}

void iop_snapshot_weights(iop_snapshot *s) {
    const iop_definition *op = s->validation.op;
    argument weights[MAX_WEIGHTS];
    size_t count = 0;
    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        const iop_weight *weight = arg->kind == IOP_ARG_WEIGHT ? iop_snapshot_weight(s, arg) : NULL;
        if (!weight) continue;
        const iop_tensor *tensor = iop_snapshot_field(s, &s->args, arg->name);
        const iop_selection *selection = iop_selection_for(s, arg->name);
        const bool by_rows = selection && selection->places && tensor->rank == 2;
        weights[count++] = (argument){arg, tensor, weight, selection, by_rows};
        s->packed |= weight->packed != NULL;
    }
    const bool joined = count == 0 || describe_in_arguments(s, weights, count);
    for (const argument *w = weights; w < weights + count; w++)
        joined || w->weight->format == IOP_FORMAT_DENSE ? save_joined(s, w) : save_parts(s, w);
}
