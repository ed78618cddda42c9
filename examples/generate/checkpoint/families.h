/* What sets each model_type apart. The defaults are those of transformers. */
#ifndef GENERATE_FAMILIES_H
#define GENERATE_FAMILIES_H

#include "config.h"
#include "settings.h"

typedef struct family {
    const char *model_type;
    int64_t head_size; /* the default; 0 for the hidden size over the heads */
    double norm_eps;   /* the default */
    /* Finds `config` describing a Llama of the same sizes, and changes what differs. */
    void (*read)(settings s, model_config *config);
} family;

/* NULL after a failure. */
const family *read_family(settings s);

#endif
