#include "repair.h"

#include <cJSON.h>
#include <stdlib.h>
#include <string.h>

#include "format.h"

#define MOST_DATA 65536

static double bytes_of(const cJSON *tensor) {
    const char *type = cJSON_GetStringValue(cJSON_GetObjectItem(tensor, "dtype"));
    double bytes = 1;
    for (int32_t dtype = IOP_F32; type && dtype <= IOP_I64; dtype++)
        if (strcmp(type, stored_type_name(dtype)) == 0) bytes = (double)iop_dtype_size(dtype);
    const cJSON *size, *shape = cJSON_GetObjectItem(tensor, "shape");
    cJSON_ArrayForEach(size, shape) bytes *= size->valuedouble;
    return bytes;
}

uint8_t *repair_safetensors(const uint8_t *bytes, size_t size, size_t *repaired_size) {
    if (size <= SAFETENSORS_LENGTH_BYTES) return NULL;
    const char *data, *end = (const char *)bytes + size;
    cJSON *tensor, *header = cJSON_ParseWithLengthOpts((const char *)bytes + SAFETENSORS_LENGTH_BYTES,
                                                       size - SAFETENSORS_LENGTH_BYTES, &data, 0);
    double total = 0;
    cJSON_ArrayForEach(tensor, header) {
        if (!cJSON_HasObjectItem(tensor, "shape")) continue;
        const double offsets[] = {total, total + bytes_of(tensor)};
        total = offsets[1];
        cJSON_DeleteItemFromObject(tensor, "data_offsets");
        cJSON_AddItemToObject(tensor, "data_offsets", cJSON_CreateDoubleArray(offsets, 2));
    }
    char *text = header && total >= 0 && total <= MOST_DATA ? cJSON_PrintUnformatted(header) : NULL;
    cJSON_Delete(header);
    if (!text) return NULL;
    while (data < end && *data == ' ')
        data++;
    const size_t length = strlen(text), wanted = (size_t)total, given = (size_t)(end - data);
    *repaired_size = SAFETENSORS_LENGTH_BYTES + length + wanted;
    uint8_t *repaired = calloc(*repaired_size, 1);
    if (repaired) {
        memcpy(repaired, &(uint64_t){length}, SAFETENSORS_LENGTH_BYTES);
        memcpy(mempcpy(repaired + SAFETENSORS_LENGTH_BYTES, text, length), data, given < wanted ? given : wanted);
    }
    cJSON_free(text);
    return repaired;
}
