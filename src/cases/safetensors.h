/* A strict reader of the safetensors format, on bytes in memory. */
#ifndef CASES_SAFETENSORS_H
#define CASES_SAFETENSORS_H

#include "json.h"

typedef struct stored_tensor {
    const char *name;
    const char *type_name; /* as the file spells it */
    iop_tensor view;       /* its data may be unaligned; its dtype is none if the library has no such type */
    size_t bytes;
} stored_tensor;

typedef struct safetensors {
    cJSON *header;
    stored_tensor *tensors; /* in order of name */
    size_t count;
} safetensors;

/* Checks that the tensors tile the data exactly. `bytes` must outlive `file`. Close it whatever the result. */
bool safetensors_open(safetensors *file, const void *bytes, size_t size, problem *why);
void safetensors_close(safetensors *file);

/* Each returns NULL if there is no such entry. */
const stored_tensor *safetensors_find(const safetensors *file, const char *name);
const char *safetensors_metadata(const safetensors *file, const char *key);

#endif
