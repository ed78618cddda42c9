/* From a config.json to a table of cosines and sines on the context's device. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kinds.h"

#define FUNCTION_NAME "rope_table_create"

/* Far above any model's, so that a wrong argument is not answered by minutes of work. */
#define LARGEST_HEAD_SIZE (1 << 20)
#define LARGEST_JSON ((size_t)16 << 20)
#define MOST_VALUES_BY_CONFIG 0x1p32

static bool names_mrope(const iop_rope_settings *settings) {
    for (size_t place = 0; place < 4; place++) {
        const cJSON *name = iop_json_member(settings->objects[place / 2], place % 2 ? "type" : "rope_type");
        if (cJSON_IsString(name) && strcmp(name->valuestring, "mrope") == 0) return true;
    }
    return false;
}

static iop_status read_mrope(const iop_rope_settings *settings, int64_t pairs, iop_rope_table *table) {
    static const char key[] = "mrope_section", expected[] = "a list of three whole numbers";
    const cJSON *section;
    bool interleaved = false;
    IOP_TRY(iop_rope_lookup(settings, key, &section));
    IOP_TRY(iop_rope_flag(settings, "mrope_interleaved", &interleaved));
    if (!section && !interleaved && !names_mrope(settings)) return IOP_OK;
    if (!cJSON_IsArray(section) || cJSON_GetArraySize(section) != 3) return iop_rope_refuse(key, section, expected);

    int64_t *size = table->mrope_section;
    for (int row = 0; row < 3; row++) {
        const cJSON *entry = cJSON_GetArrayItem(section, row);
        if (!iop_rope_in_range(entry, IOP_ROPE_COUNT) && cJSON_GetNumberValue(entry) != 0)
            return iop_rope_refuse(key, section, expected);
        size[row] = (int64_t)entry->valuedouble;
    }
    IOP_REQUIRE(size[0] + size[1] + size[2] == pairs,
                "%s is [%" PRId64 ",%" PRId64 ",%" PRId64 "], expected a sum of %" PRId64 ", half the rotary size", key,
                size[0], size[1], size[2], pairs);
    table->mrope_interleaved = interleaved;
    return IOP_OK;
}

static void fill_rows(const iop_rope_spectrum *spectrum, int64_t positions, float *row) {
    for (int64_t position = 0; position < positions; position++, row += 2 * spectrum->pairs) {
        for (int64_t i = 0; i < spectrum->pairs; i++) {
            const double angle = (double)position * spectrum->frequencies[i];
            row[i] = (float)(spectrum->amplitude * cos(angle));
            row[spectrum->pairs + i] = (float)(spectrum->amplitude * sin(angle));
        }
    }
}

static iop_status upload_rows(iop_context *ctx, const iop_rope_spectrum *spectrum, const iop_tensor *rows,
                              size_t bytes) {
    float *staged = malloc(bytes);
    if (!staged) return iop_fail(IOP_ERR_NO_MEMORY, "no host memory for a table of %zu bytes", bytes);
    fill_rows(spectrum, rows->shape[0], staged);
    iop_status status = iop_device_copy(ctx, rows->data, staged, bytes, IOP_COPY_TO_DEVICE, NULL);
    if (status == IOP_OK) status = iop_stream_synchronize(ctx, NULL);
    free(staged);
    return status;
}

static iop_status make_rows(iop_context *ctx, const iop_rope_spectrum *spectrum, int64_t positions, iop_tensor *rows) {
    const int64_t rotary_size = 2 * spectrum->pairs;
    ptrdiff_t bytes;
    IOP_REQUIRE(!__builtin_mul_overflow(positions, rotary_size * (int64_t)sizeof(float), &bytes),
                "max_positions is %" PRId64 ", too many rows of %" PRId64 " values to address", positions, rotary_size);
    void *memory = NULL;
    iop_status status = iop_device_alloc(ctx, (size_t)bytes, &memory);
    iop_enter(FUNCTION_NAME);
    if (status == IOP_ERR_NO_MEMORY)
        iop_fail(status, "no memory for %" PRId64 " positions (%td bytes); set a smaller max_positions", positions,
                 bytes);
    if (status != IOP_OK) return status;

    *rows = iop_tensor_on_device(ctx, iop_tensor_2d(memory, IOP_F32, positions, rotary_size));
    if (rows->device_kind == IOP_DEVICE_HOST) {
        fill_rows(spectrum, positions, memory);
        return IOP_OK;
    }
    status = upload_rows(ctx, spectrum, rows, (size_t)bytes);
    if (status != IOP_OK) iop_device_free(ctx, memory);
    return status;
}

static iop_status build(iop_context *ctx, const iop_rope_config *config, const cJSON *json, iop_rope_table *table) {
    iop_rope_settings settings;
    IOP_TRY(iop_rope_find_settings(json, config->layer_type, &settings));
    int64_t positions = config->max_positions;
    if (positions == 0) {
        double length = 0;
        IOP_TRY(iop_rope_number(&settings, "max_position_embeddings", IOP_ROPE_COUNT, &length));
        IOP_REQUIRE(length > 0, "max_positions is 0 and the config has no max_position_embeddings, expected either");
        IOP_REQUIRE(length * (double)config->head_size <= MOST_VALUES_BY_CONFIG,
                    "max_position_embeddings is %.0f, which makes a table of more than 2^32 values; set max_positions",
                    length);
        positions = (int64_t)length;
    }
    iop_rope_spectrum spectrum;
    iop_status status = iop_rope_compute_spectrum(ctx, &settings, config->head_size, positions, &spectrum);
    if (status == IOP_OK) status = read_mrope(&settings, spectrum.pairs, table);
    if (status == IOP_OK) status = make_rows(ctx, &spectrum, positions, &table->cos_sin_table);
    table->amplitude = spectrum.amplitude;
    table->attention_scale_factor = spectrum.attention_scale_factor;
    free(spectrum.frequencies);
    return status;
}

iop_status iop_rope_table_create(iop_context *ctx, const iop_rope_config *given, iop_rope_table *table) {
    iop_enter(FUNCTION_NAME);
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_rope_config config;
    IOP_TRY(iop_struct_read("config", given, &config, sizeof config));
    IOP_TRY(iop_struct_check_output("table", table));
    IOP_REQUIRE(table->struct_size >= offsetof(iop_rope_table, mrope_section),
                "table.struct_size is %zu, too small to hold cos_sin_table", table->struct_size);
    IOP_REQUIRE(config.json, "json is NULL, expected the text of a config.json");
    IOP_REQUIRE(config.head_size >= 2 && config.head_size <= LARGEST_HEAD_SIZE,
                "head_size is %" PRId64 ", expected 2 to %d", config.head_size, LARGEST_HEAD_SIZE);
    IOP_REQUIRE(config.max_positions >= 0, "max_positions is %" PRId64 ", expected at least 0", config.max_positions);

    const size_t size = config.json_size ? config.json_size : strnlen(config.json, LARGEST_JSON + 1);
    IOP_REQUIRE(size <= LARGEST_JSON, "json is larger than %zu MiB", LARGEST_JSON >> 20);
    iop_json_error error;
    cJSON *json = iop_json_parse(config.json, size, &error);
    if (!json) return iop_fail(error.out_of_memory ? IOP_ERR_NO_MEMORY : IOP_ERR_INVALID, "json: %s", error.message);
    iop_rope_table built = {.struct_size = sizeof built};
    const iop_status status = build(ctx, &config, json, &built);
    cJSON_Delete(json);
    if (status == IOP_OK) iop_struct_write(table, &built, sizeof built);
    return status;
}

void iop_rope_table_release(iop_context *ctx, iop_rope_table *table) {
    if (!ctx || !table || table->struct_size < offsetof(iop_rope_table, mrope_section)) return;
    iop_device_free(ctx, table->cos_sin_table.data);
    table->cos_sin_table = (iop_tensor){0};
}
