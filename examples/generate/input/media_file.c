#include "media_file.h"

#include <inttypes.h>
#include <string.h>

#include "safetensors.h"

#define MAX_POSITION (1 << 24)

enum { TYPE_TEXT, TYPE_IMAGE, TYPE_VIDEO, TYPE_AUDIO }; /* as transformers' processors number them */

static bool check_names(const safetensors *file, const model_config *config, problem *why) {
    for (const stored_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        const char *name = tensor->name;
        if (strcmp(name, "mm_token_type_ids") == 0 || strcmp(name, "embeddings") == 0) continue;
        if ((config->mrope && strcmp(name, "position_ids") == 0) ||
            (config->deepstack && strcmp(name, "deepstack") == 0))
            continue;
        return FAIL(why, "this model has no use for a tensor %s", name);
    }
    return true;
}

/* Axes of size 1, such as a batch's, do not count. */
static shape_text essential_shape(const iop_tensor *tensor) {
    iop_tensor kept = {0};
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] != 1) kept.shape[kept.rank++] = tensor->shape[axis];
    }
    return describe_shape(&kept);
}

/* The tensor, in the shape of `like`, whose type f32 stands for any float and i32 for either index. */
static iop_tensor take_tensor(const safetensors *file, const char *name, iop_tensor like, problem *why) {
    const stored_tensor *found = safetensors_find(file, name);
    const int32_t dtype = found ? found->view.dtype : IOP_DTYPE_NONE;
    const bool floats = like.dtype == IOP_F32;
    if (!found) {
        problem_record(why, IOP_ERR_INVALID, "the tensor %s is missing", name);
    } else if (floats ? dtype < IOP_F32 || dtype > IOP_BF16 : dtype != IOP_I32 && dtype != IOP_I64) {
        problem_record(why, IOP_ERR_INVALID, "%s is %s, expected %s", name, found->type_name,
                       floats ? "F32, F16 or BF16" : "I32 or I64");
    } else if (strcmp(essential_shape(&found->view).text, essential_shape(&like).text) != 0) {
        problem_record(why, IOP_ERR_INVALID, "%s has the shape %s, but the prompt and the model imply %s", name,
                       describe_shape(&found->view).text, describe_shape(&like).text);
    } else {
        return iop_tensor_nd(found->view.data, dtype, like.rank, like.shape, NULL);
    }
    return (iop_tensor){0};
}

/* Each from 0 to `most`. NULL after a failure. */
static int32_t *read_integers(const safetensors *file, const char *name, iop_tensor like, int64_t most, arena *memory) {
    const iop_tensor stored = take_tensor(file, name, like, memory->why);
    const iop_tensor aligned = arena_host_copy(memory, stored);
    int32_t *values = arena_host(memory, (size_t)tensor_elements(&like), sizeof *values);
    for (int64_t i = 0; values && i < tensor_elements(&like); i++) {
        const int64_t value = aligned.dtype == IOP_I32 ? ((int32_t *)aligned.data)[i] : ((int64_t *)aligned.data)[i];
        if (value < 0 || value > most) {
            problem_record(memory->why, IOP_ERR_INVALID, "%s holds %" PRId64 ", expected 0 to %" PRId64, name, value,
                           most);
            return NULL;
        }
        values[i] = (int32_t)value;
    }
    return values;
}

/* Each run of visual tokens, or of audio, is a span. Returns how many rows all have. */
static int64_t read_spans(const safetensors *file, media *to, arena *memory) {
    const int32_t *types =
        read_integers(file, "mm_token_type_ids", iop_tensor_1d(NULL, IOP_I32, to->length), TYPE_AUDIO, memory);
    to->spans = arena_host(memory, (size_t)to->length, sizeof *to->spans);
    int64_t rows = 0;
    for (int64_t i = 0; types && to->spans && i < to->length; i++) {
        if (types[i] == TYPE_TEXT) continue;
        const bool visual = types[i] != TYPE_AUDIO;
        if (i == 0 || types[i - 1] == TYPE_TEXT || to->spans[to->span_count - 1].visual != visual)
            to->spans[to->span_count++] = (media_span){.start = i, .first_row = rows, .visual = visual};
        to->spans[to->span_count - 1].count++;
        rows++;
    }
    return rows;
}

/* Text goes on from the largest position of the prompt. */
static void read_positions(const safetensors *file, media *to, arena *memory) {
    to->positions =
        read_integers(file, "position_ids", iop_tensor_2d(NULL, IOP_I32, MROPE_AXES, to->length), MAX_POSITION, memory);
    int64_t largest = 0;
    for (int64_t i = 0; to->positions && i < MROPE_AXES * to->length; i++)
        largest = larger(largest, to->positions[i]);
    to->shift = largest + 1 - to->length;
}

static void read_media(const safetensors *file, const model_config *config, media *to, arena *memory) {
    const int64_t rows = read_spans(file, to, memory);
    to->embeddings = take_tensor(file, "embeddings", iop_tensor_2d(NULL, IOP_F32, rows, config->hidden), memory->why);
    if (config->mrope) read_positions(file, to, memory);
    const stored_tensor *deepstack = safetensors_find(file, "deepstack");
    if (!deepstack) return;
    const int64_t layers = smaller(deepstack->view.shape[0], config->layer_count);
    to->deepstack =
        take_tensor(file, "deepstack", iop_tensor_3d(NULL, IOP_F32, layers, rows, config->hidden), memory->why);
}

bool media_file_open(media_file *file, const char *path, const model_config *config, int64_t prompt_length,
                     arena *memory) {
    problem *why = memory->why;
    safetensors stored = {0};
    *file = (media_file){.contents.length = prompt_length};
    if (map_file(&file->mapped, path, why) && safetensors_open(&stored, file->mapped.bytes, file->mapped.size, why) &&
        check_names(&stored, config, why)) {
        read_media(&stored, config, &file->contents, memory);
    }
    safetensors_close(&stored);
    return problem_locate(why, path);
}

void media_file_close(media_file *file) {
    unmap_file(&file->mapped);
}
