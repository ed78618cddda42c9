/* The names of the enums that several operators take, by value. */
#include "ops/table.h"

const char *const iop_out_dtype_names[4] = {"none", "f32", "f16", "bf16"};
const char *const iop_format_names[5] = {"dense", "int8", "fp8", "int4", "mxfp4"};
const char *const iop_activations_names[2] = {"float", "int8"};
const char *const iop_activation_names[4] = {"silu", "gelu", "gelu_tanh", "swiglu_clamped"};
const char *const iop_style_names[2] = {"half", "interleaved"};
const char *const iop_cache_layout_names[2] = {"rows", "nz"};
