/* A model's folder as transformers saves it: config.json, and one safetensors file or an index of several. */
#ifndef GENERATE_CHECKPOINT_H
#define GENERATE_CHECKPOINT_H

#include "config.h"
#include "mapped_file.h"
#include "safetensors.h"

typedef struct shard {
    struct shard *next;
    char *path;
    mapped_file mapped;
    safetensors stored;
} shard;

typedef struct listed_tensor {
    const stored_tensor *tensor;
    const shard *holder;
    bool taken;
} listed_tensor;

typedef struct checkpoint {
    const char *folder;
    char *config_path;
    mapped_file config_file;
    model_config config;
    shard *shards;
    size_t shard_count, header_bytes;
    listed_tensor *tensors; /* of all shards, in order of name */
    size_t tensor_count;
} checkpoint;

/* Close it whatever the result. */
bool checkpoint_open(checkpoint *source, const char *folder, problem *why);
void checkpoint_close(checkpoint *source);

bool checkpoint_has(const checkpoint *source, const char *name);

/* A view of the tensor `name`, which may be unaligned. It must have the shape and type of `like`, where f32 stands for
 * any float type. Tied embeddings that were saved only under the head's name are found there. */
iop_tensor checkpoint_take(checkpoint *source, const char *name, iop_tensor like, problem *why);

/* Counts every tensor whose name starts with `prefix` as taken. */
void checkpoint_skip(checkpoint *source, const char *prefix);

/* Fails if a tensor whose name starts with `prefix` has not been taken: the model would not be the one saved. */
bool checkpoint_check_all_taken(const checkpoint *source, const char *prefix, problem *why);

#endif
