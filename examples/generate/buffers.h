/* The memory that a model needs besides its weights, all of it taken at the start. */
#ifndef GENERATE_BUFFERS_H
#define GENERATE_BUFFERS_H

#include "model.h"

static inline bool may_expand(const model *m, int64_t tokens) {
    return m->config->latent.rank && tokens >= m->options.expand_from;
}

/* Comes first, since it also makes m->layers. */
bool create_rope_tables(model *m, const model_limits *limits);

/* The caches, and room for the inputs and activations of the largest step. */
bool allocate_buffers(model *m, const model_limits *limits);

#endif
