/* The input is a config.json. A table that is accepted must be finite. */
#include <math.h>

#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const layer_types[] = {NULL, "full_attention", "sliding_attention"};
    for (int variant = 0; variant < 3 && size > 0; variant++) {
        const iop_rope_config config = {.struct_size = sizeof config,
                                        .json = (const char *)bytes,
                                        .json_size = size,
                                        .layer_type = layer_types[variant],
                                        .head_size = variant == 1 ? 16 : 8,
                                        .max_positions = variant == 2 ? 40 : 3};
        iop_rope_table table = {.struct_size = sizeof table};
        if (iop_rope_table_create(shared_context(), &config, &table) != IOP_OK) {
            require_one_line(iop_last_error());
            continue;
        }
        const iop_tensor *rows = &table.cos_sin_table;
        require(rows->shape[0] == config.max_positions && rows->shape[1] <= config.head_size, "the shape is wrong");
        for (int64_t i = 0; i < rows->shape[0] * rows->shape[1]; i++)
            require(isfinite(((const float *)rows->data)[i]), "the table is not finite");
        require(isfinite(table.attention_scale_factor), "the attention's factor is not finite");
        iop_rope_table_release(shared_context(), &table);
    }
    return 0;
}
