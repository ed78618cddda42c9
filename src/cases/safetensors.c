#include "safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format.h"

typedef struct stored_type {
    const char *name; /* NULL for an unknown type */
    int32_t dtype;
    int32_t bytes;
} stored_type;

/* A checkpoint may hold buffers that nobody reads, so types that the library lacks are no error here. */
static const stored_type foreign_types[] = {
    {"BOOL", IOP_DTYPE_NONE, 1}, {"F8_E5M2", IOP_DTYPE_NONE, 1}, {"F8_E8M0", IOP_DTYPE_NONE, 1},
    {"I16", IOP_DTYPE_NONE, 2},  {"U16", IOP_DTYPE_NONE, 2},     {"U32", IOP_DTYPE_NONE, 4},
    {"U64", IOP_DTYPE_NONE, 8},  {"F64", IOP_DTYPE_NONE, 8},
};

/* What people get in place of a safetensors file. */
static const struct {
    const char *start;
    const char *kind;
} impostors[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with 'git lfs pull'"},
    {"<!", "a web page; download the raw file"},
    {"<html", "a web page; download the raw file"},
    {"PK\3\4", "a zip archive, such as a PyTorch .bin checkpoint"},
    {"GGUF", "a GGUF file"},
};

static bool refuse_impostor(const char *bytes, size_t size, problem *why) {
    for (size_t i = 0; i < COUNT(impostors); i++) {
        const size_t length = strlen(impostors[i].start);
        if (size >= length && memcmp(bytes, impostors[i].start, length) == 0) {
            return FAIL(why, "not a safetensors file but %s", impostors[i].kind);
        }
    }
    return FAIL(why, "not a safetensors file: it does not start with a header's length and '{'");
}

static bool read_header_size(const unsigned char *bytes, size_t size, size_t *header_size, problem *why) {
    if (size <= SAFETENSORS_LENGTH_BYTES) return FAIL(why, "only %zu bytes long; was the download cut off?", size);
    uint64_t length = 0;
    for (int i = 0; i < SAFETENSORS_LENGTH_BYTES; i++)
        length |= (uint64_t)bytes[i] << (8 * i);
    if (length > SAFETENSORS_LARGEST_HEADER || bytes[SAFETENSORS_LENGTH_BYTES] != '{')
        return refuse_impostor((const char *)bytes, size, why);
    if (length > size - SAFETENSORS_LENGTH_BYTES) {
        return FAIL(why, "%zu bytes long, but its header alone needs %" PRIu64 "; was the download cut off?", size,
                    SAFETENSORS_LENGTH_BYTES + length);
    }
    *header_size = (size_t)length;
    return true;
}

static stored_type find_type(const char *name) {
    for (int32_t dtype = IOP_F32; name && dtype <= IOP_I64; dtype++) {
        if (strcmp(stored_type_name(dtype), name) == 0)
            return (stored_type){name, dtype, (int32_t)iop_dtype_size(dtype)};
    }
    for (size_t i = 0; name && i < COUNT(foreign_types); i++) {
        if (strcmp(foreign_types[i].name, name) == 0) return foreign_types[i];
    }
    return (stored_type){0};
}

static bool read_shape(const cJSON *shape, const stored_type *type, stored_tensor *tensor, problem *why) {
    if (!shape || !cJSON_IsArray(shape) || cJSON_GetArraySize(shape) > IOP_MAX_RANK) {
        return json_refuse(why, "shape", shape, "a list of at most 6 sizes");
    }
    iop_tensor *view = &tensor->view;
    for (const cJSON *item = shape->child; item; item = item->next) {
        int64_t *size = &view->shape[view->rank++];
        if (!json_integer(item, size) || *size < 0) return json_refuse(why, "shape", shape, "whole sizes from 0");
    }
    int64_t extent = type->bytes; /* with empty axes counted as 1, so that no stride overflows */
    bool empty = false;
    for (int32_t axis = view->rank - 1; axis >= 0; axis--) {
        view->strides[axis] = extent / type->bytes;
        if (view->shape[axis] == 0) {
            empty = true;
        } else if (__builtin_mul_overflow(extent, view->shape[axis], &extent)) {
            return json_refuse(why, "shape", shape, "a size that fits 64 bits");
        }
    }
    tensor->bytes = empty ? 0 : (size_t)extent;
    return true;
}

static bool read_tensor(const cJSON *entry, const char *data, size_t data_size, stored_tensor *tensor, problem *why) {
    const cJSON *dtype = iop_json_member(entry, "dtype"), *offsets = iop_json_member(entry, "data_offsets");
    const stored_type type = find_type(cJSON_GetStringValue(dtype));
    if (!type.name) return json_refuse(why, "dtype", dtype, "a type such as F32, F16 or BF16");
    *tensor = (stored_tensor){.name = entry->string, .type_name = type.name, .view.dtype = type.dtype};
    if (!read_shape(iop_json_member(entry, "shape"), &type, tensor, why)) return false;

    int64_t begin = 0, end = 0;
    if (!cJSON_IsArray(offsets) || cJSON_GetArraySize(offsets) != 2 ||
        !json_integer(cJSON_GetArrayItem(offsets, 0), &begin) || !json_integer(cJSON_GetArrayItem(offsets, 1), &end) ||
        begin < 0 || end < begin) {
        return json_refuse(why, "data_offsets", offsets, "[begin, end]");
    }
    if ((uint64_t)(end - begin) != tensor->bytes) {
        return FAIL(why, "has %" PRId64 " bytes, but its shape and type need %zu", end - begin, tensor->bytes);
    }
    if ((uint64_t)end > data_size) {
        return FAIL(why, "ends %" PRIu64 " bytes past the end of the file; was the download cut off?",
                    (uint64_t)end - data_size);
    }
    tensor->view.data = (void *)(data + begin);
    return true;
}

static bool check_metadata(const cJSON *metadata, problem *why) {
    if (!cJSON_IsObject(metadata) && !cJSON_IsNull(metadata))
        return json_refuse(why, SAFETENSORS_METADATA, metadata, "an object");
    for (const cJSON *item = metadata->child; item; item = item->next) {
        if (!cJSON_IsString(item)) return json_refuse(why, item->string, item, "a string in " SAFETENSORS_METADATA);
    }
    return true;
}

static int compare_places(const void *left, const void *right) {
    const stored_tensor *a = left, *b = right;
    if (a->view.data != b->view.data) return (char *)a->view.data < (char *)b->view.data ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const stored_tensor *)a)->name, ((const stored_tensor *)b)->name);
}

static bool check_tiling(safetensors *file, const char *data, size_t data_size, problem *why) {
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_places);
    size_t covered = 0;
    for (size_t i = 0; i < file->count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        const size_t begin = (size_t)((const char *)tensor->view.data - data);
        if (begin < covered) return FAIL(why, "%s overlaps %s", tensor->name, file->tensors[i - 1].name);
        if (begin > covered) return FAIL(why, "%zu bytes before %s belong to no tensor", begin - covered, tensor->name);
        covered += tensor->bytes;
    }
    return covered == data_size || FAIL(why, "the last %zu bytes belong to no tensor", data_size - covered);
}

bool safetensors_open(safetensors *file, const void *bytes, size_t size, problem *why) {
    *file = (safetensors){0};
    size_t header_size = 0;
    if (!read_header_size(bytes, size, &header_size, why)) return false;
    const char *header = (const char *)bytes + SAFETENSORS_LENGTH_BYTES, *data = header + header_size;
    const size_t data_size = size - SAFETENSORS_LENGTH_BYTES - header_size;
    file->header = json_parse_object(header, header_size, why);
    if (!file->header) return problem_locate(why, "header");
    file->tensors = calloc((size_t)cJSON_GetArraySize(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors) return FAIL(why, "out of memory");

    for (const cJSON *entry = file->header->child; entry; entry = entry->next) {
        if (strcmp(entry->string, SAFETENSORS_METADATA) == 0) {
            if (!check_metadata(entry, why)) return false;
        } else if (!read_tensor(entry, data, data_size, &file->tensors[file->count++], why)) {
            return problem_locate(why, entry->string);
        }
    }
    if (!check_tiling(file, data, data_size, why)) return false;
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_names);
    for (size_t i = 1; i < file->count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        if (compare_names(tensor - 1, tensor) == 0) return FAIL(why, "two tensors are named %s", tensor->name);
    }
    return true;
}

void safetensors_close(safetensors *file) {
    cJSON_Delete(file->header);
    free(file->tensors);
    *file = (safetensors){0};
}

const stored_tensor *safetensors_find(const safetensors *file, const char *name) {
    const stored_tensor key = {.name = name};
    return bsearch(&key, file->tensors, file->count, sizeof key, compare_names);
}

const char *safetensors_metadata(const safetensors *file, const char *key) {
    return cJSON_GetStringValue(iop_json_member(iop_json_member(file->header, SAFETENSORS_METADATA), key));
}
