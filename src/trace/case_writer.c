#include "trace/case_writer.h"

#include <stdio.h>

#include "cases/format.h"
#include "context.h"
#include "rotary/lenient_json.h"

/* JSON's numbers are doubles. No size comes near this, so a larger window or block means the same. */
#define LARGEST_INTEGER (INT64_C(1) << 50)
#define DATA_ALIGNMENT 8

void iop_add_param(iop_snapshot *s, cJSON *parent, const char *name, cJSON *value) {
    const bool added = name ? cJSON_AddItemToObject(parent, name, value) : cJSON_AddItemToArray(parent, value);
    if (!iop_snapshot_allocated(s, added ? value : NULL)) cJSON_Delete(value);
}

static cJSON *integer_list(const int64_t *values, int32_t count) {
    double numbers[IOP_MAX_RANK];
    for (int32_t i = 0; i < count; i++)
        numbers[i] = (double)iop_min(values[i], LARGEST_INTEGER);
    return cJSON_CreateDoubleArray(numbers, count);
}

cJSON *iop_json_integers(const int64_t *values, int32_t count) {
    return count == 1 ? cJSON_CreateNumber((double)iop_min(*values, LARGEST_INTEGER)) : integer_list(values, count);
}

static bool is_default(const iop_arg *arg, const void *field) {
    static const int64_t zeros[IOP_MAX_RANK];
    switch (arg->kind) {
    case IOP_ARG_INT:
    case IOP_ARG_FLOAT: return memcmp(field, zeros, (size_t)arg->count * sizeof(int64_t)) == 0;
    case IOP_ARG_FLAG:
    case IOP_ARG_ENUM: return *(const int32_t *)field == 0;
    case IOP_ARG_OPTIONAL_INT: return !((const iop_optional_int *)field)->given;
    case IOP_ARG_OPTIONAL_FLOAT: return !((const iop_optional_float *)field)->given;
    default: return true;
    }
}

/* An optional's value is its first field. */
static cJSON *param_value(const iop_arg *arg, const void *field) {
    switch (arg->kind) {
    case IOP_ARG_INT:
    case IOP_ARG_OPTIONAL_INT: return iop_json_integers(field, arg->count);
    case IOP_ARG_FLAG: return cJSON_CreateTrue();
    case IOP_ARG_ENUM: return cJSON_CreateString(arg->choices[*(const int32_t *)field]);
    default: return cJSON_CreateNumber(*(const double *)field);
    }
}

static void add_params(iop_snapshot *s, cJSON *metadata) {
    const iop_definition *op = s->validation.op;
    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        const void *field = (const char *)&s->args + arg->offset;
        if (!is_default(arg, field)) iop_add_param(s, s->params, arg->name, param_value(arg, field));
    }
    char *text = iop_json_print(s->params);
    iop_add_param(s, metadata, "params", text ? cJSON_CreateString(text) : NULL);
    cJSON_free(text);
}

static int32_t enum_value(const iop_snapshot *s, const char *name) {
    const int32_t *value = iop_snapshot_field(s, &s->args, name);
    return value ? *value : 0;
}

/* What docs/operators.md allows a backend, as text so that no locale bears on it. */
static const char *tolerance(const iop_snapshot *s) {
    static const char *const activations[] = {"x", "q", "q_rope", "qkv", "k", "outs", "a", "gate"};
    if (enum_value(s, "activations") != IOP_ACTIVATIONS_FLOAT || enum_value(s, "quant_mode") != IOP_QUANT_NONE)
        return s->validation.op->id == IOP_OPERATOR_linear ? "0.04" : "0.08";
    const iop_tensor *input = NULL;
    for (size_t i = 0; !input && i < IOP_COUNT(activations); i++)
        input = iop_snapshot_field(s, &s->args, activations[i]);
    const int32_t dtype = !input ? IOP_F32 : s->ctx->allow_bf16 ? IOP_BF16 : input->dtype;
    return dtype == IOP_F32 ? "5e-5" : dtype == IOP_F16 ? "0.003" : "0.02";
}

static void add_metadata(iop_snapshot *s, cJSON *header, const char *kernel) {
    char version[16], source[256];
    (void)snprintf(version, sizeof version, "%d", CASE_FORMAT_VERSION);
    (void)snprintf(source, sizeof source, "recorded by inferop %s from backend %.64s, kernel %.63s", iop_version(),
                   s->ctx->backend.name, kernel);
    const char *const entries[][2] = {{"version", version},        {"op", s->validation.op->public.name},
                                      {"tolerance", tolerance(s)}, {"rounding", "step"},
                                      {"source", source},          {"weights", s->packed ? "packed" : "stored"}};
    cJSON *metadata = cJSON_AddObjectToObject(header, SAFETENSORS_METADATA);
    for (size_t i = 0; i < IOP_COUNT(entries); i++)
        iop_add_param(s, metadata, entries[i][0], cJSON_CreateString(entries[i][1]));
    add_params(s, metadata);
}

static void add_piece(iop_case_bytes *file, const void *bytes, size_t size) {
    file->pieces[file->count++] = (struct iovec){(void *)bytes, size};
    file->size += (int64_t)size;
}

static void add_tensor(iop_snapshot *s, cJSON *header, const iop_saved_tensor *saved, iop_case_bytes *file) {
    const iop_tensor *tensor = &saved->tensor;
    const int64_t bytes = iop_row_count(tensor) * iop_row_length(tensor) * iop_element_bytes(tensor->dtype);
    cJSON *entry = cJSON_AddObjectToObject(header, saved->name);
    iop_add_param(s, entry, "dtype", cJSON_CreateString(stored_type_name(tensor->dtype)));
    iop_add_param(s, entry, "shape", integer_list(tensor->shape, tensor->rank));
    iop_add_param(s, entry, "data_offsets", integer_list((const int64_t[]){file->size, file->size + bytes}, 2));
    add_piece(file, tensor->data, (size_t)bytes);
}

/* The header's length, its text and its padding go before the data. */
enum { HEADER_PIECES = 3 };

static void put_header_first(iop_snapshot *s, iop_case_bytes *file) {
    unsigned char *length = iop_snapshot_memory(s, SAFETENSORS_LENGTH_BYTES, 1);
    if (!length) return;
    const size_t text = strlen(file->header), padded = (size_t)iop_round_up((int64_t)text, DATA_ALIGNMENT);
    if (padded > SAFETENSORS_LARGEST_HEADER) iop_snapshot_fail(s, "its weights have too many parts for one file");
    for (int i = 0; i < SAFETENSORS_LENGTH_BYTES; i++)
        length[i] = (unsigned char)(padded >> (8 * i));
    const size_t count = file->count;
    file->count = 0;
    add_piece(file, length, SAFETENSORS_LENGTH_BYTES);
    add_piece(file, file->header, text);
    add_piece(file, "        ", padded - text);
    file->count = count;
}

bool iop_lay_out_case(iop_snapshot *s, const char *kernel, iop_case_bytes *file) {
    int64_t count = HEADER_PIECES;
    for (const iop_saved_tensor *saved = s->tensors; saved; saved = saved->next)
        count++;
    *file = (iop_case_bytes){.pieces = iop_snapshot_memory(s, count, sizeof *file->pieces), .count = HEADER_PIECES};
    if (!file->pieces) return false;
    cJSON *header = cJSON_CreateObject();
    add_metadata(s, header, kernel);
    /* The widest types come first, so that every tensor is aligned. */
    for (int64_t width = DATA_ALIGNMENT; width >= 1; width /= 2) {
        for (const iop_saved_tensor *saved = s->tensors; saved; saved = saved->next) {
            if (iop_element_bytes(saved->tensor.dtype) == width) add_tensor(s, header, saved, file);
        }
    }
    file->header = iop_json_print(header);
    cJSON_Delete(header);
    if (iop_snapshot_allocated(s, file->header)) put_header_first(s, file);
    return !iop_snapshot_failed(s);
}

void iop_release_case(iop_case_bytes *file) {
    cJSON_free(file->header);
}
