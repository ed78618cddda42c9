/* What an encoder and a processor made for one prompt, as a safetensors file. docs/generate.md lists its tensors. */
#ifndef GENERATE_MEDIA_FILE_H
#define GENERATE_MEDIA_FILE_H

#include "arena.h"
#include "checkpoint/config.h"
#include "mapped_file.h"
#include "model/step.h"

typedef struct media_file {
    mapped_file mapped;
    media contents; /* views of the file, and memory of the arena */
} media_file;

/* Close it whatever the result; a zeroed file may be closed too. */
bool media_file_open(media_file *file, const char *path, const model_config *config, int64_t prompt_length,
                     arena *memory);
void media_file_close(media_file *file);

#endif
