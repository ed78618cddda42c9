/* A model's weights, on the device and packed for its backend. */
#ifndef GENERATE_WEIGHTS_H
#define GENERATE_WEIGHTS_H

#include "arena.h"
#include "checkpoint.h"

typedef struct projection {
    iop_tensor weight; /* a handle */
    iop_tensor bias;   /* may be absent */
} projection;

typedef struct layer_weights {
    iop_tensor attention_norm, q_norm, k_norm, mlp_norm;
    projection qkv, output, gate_up, down;
} layer_weights;

typedef struct model_weights {
    iop_tensor embedding; /* may be a view of the checkpoint, which must therefore stay open */
    layer_weights *layers;
    iop_tensor final_norm;
    projection head;
} model_weights;

bool weights_load(model_weights *weights, checkpoint *source, arena *memory);

#endif
