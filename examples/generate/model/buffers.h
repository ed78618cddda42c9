/* The memory that a model needs besides its weights, all of it taken at the start. */
#ifndef GENERATE_BUFFERS_H
#define GENERATE_BUFFERS_H

#include "model.h"

/* How many parts of one step may be long enough for latent attention's expanded path. */
static inline int64_t most_expanded(const model *m) {
    return m->config->latent.rank ? m->limits.tokens / m->options.expand_from : 0;
}

static inline cache_kind cache_kinds(const model *m) {
    return m->limits.blocks[CACHE_WINDOW] ? CACHE_KINDS : CACHE_WINDOW;
}

/* Comes first, since it also makes m->layers. */
bool create_rope_tables(model *m);

/* The caches, and room for the inputs and activations of the largest step. */
bool allocate_buffers(model *m);
void allocate_caches(model *m);

/* Of the type and shape of `like`, and not initialised. */
mirror new_mirror(const model *m, iop_tensor like);

#endif
