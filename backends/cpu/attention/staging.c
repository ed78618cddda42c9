#include "cpu/attention/staging.h"

#include "cpu/packing.h"

/* Rows of `size` values, as f32 or as their sources' own type. */
typedef struct staging_area {
    char *memory;
    int64_t size;
    int32_t dtype;
} staging_area;

static void stage_row(const iop_kernels *k, const iop_kv_source *source, int32_t dtype, const char *from, char *to) {
    const int64_t piece_bytes = source->piece_size * iop_element_bytes(dtype);
    for (int64_t done = 0; done < source->size; done += source->piece_size, to += piece_bytes) {
        if (done) from += source->head_bytes;
        if (dtype == source->tensor->dtype)
            memcpy(to, from, (size_t)piece_bytes);
        else
            k->widen(source->tensor->dtype, source->piece_size, from, (float *)to);
    }
}

/* Copies the rows that are seen to the values from `first` of the staged ones, and points `rows` at those. A row's last
 * part is padded with zeros to whole sixteens. */
static void stage_rows(const iop_kernels *k, const iop_kv_source *source, uint64_t seen, const staging_area *staging,
                       int64_t first, const void **rows) {
    const int64_t bytes = iop_element_bytes(staging->dtype), stride = iop_staged_stride(staging->size) * bytes;
    const int64_t padding = first + source->size == staging->size ? -staging->size & (IOP_PANEL_COLUMNS - 1) : 0;
    char *row = staging->memory;
    const char *stand_in = row + __builtin_ctzll(seen) * stride;
    for (int column = 0; column < IOP_KEY_TILE; column++, row += stride, seen >>= 1) {
        if (seen & 1) {
            stage_row(k, source, staging->dtype, rows[column], row + first * bytes);
            if (padding) memset(row + staging->size * bytes, 0, (size_t)(padding * bytes));
        }
        rows[column] = seen & 1 ? row : stand_in;
    }
}

void iop_join_pieces(const iop_step *step, const iop_kv_source *source, uint64_t seen, const void **rows) {
    stage_rows(step->plan->k, source, seen, &(staging_area){step->scratch.keys, source->size, source->tensor->dtype}, 0,
               rows);
}

void iop_stage_head(const iop_step *step, const iop_tile *tile, int64_t head, iop_staged *s) {
    const iop_attention_plan *plan = step->plan;
    const iop_step_method *m = &step->method;
    iop_rows_of_head(&plan->keys, tile->rows, head, s->keys);
    iop_rows_of_head(&plan->values, tile->rows + IOP_KEY_TILE, head, s->values);
    const staging_area keys = {step->scratch.keys, plan->key_size, m->key_dtype};
    const staging_area values = {step->scratch.values, plan->value_size, m->value_dtype};
    if (m->stage_keys) stage_rows(plan->k, &plan->keys, tile->seen, &keys, 0, s->keys);
    if (plan->latent) stage_rows(plan->k, &plan->values, tile->seen, &keys, plan->keys.size, s->values);
    if (m->stage_values) stage_rows(plan->k, &plan->values, tile->seen, &values, 0, s->values);
    if (m->keys_in_place) return;
    const int64_t columns = iop_round_up(IOP_KEY_TILE - __builtin_clzll(tile->seen), IOP_PANEL_COLUMNS);
    s->panels = iop_pack_panels(plan->k, m->key_dtype, plan->key_size, columns, s->keys, step->scratch.panels);
}

/* Keys are prefetched during the first product and values during the second. Latent rows are most of the bytes, so they
 * are shared between the two, and their short rotary parts are asked for at once. */
void iop_find_upcoming(const iop_attention_plan *plan, const iop_tile *tile, int64_t head, iop_staged *s) {
    s->during_scores = s->during_values = (iop_upcoming){s->upcoming, 0, 0};
    if (!tile->seen) return;
    iop_rows_of_head(&plan->keys, tile->rows, head, s->upcoming);
    iop_rows_of_head(&plan->values, tile->rows + IOP_KEY_TILE, head, s->upcoming + IOP_KEY_TILE);
    for (int key = 0; plan->latent && key < IOP_KEY_TILE; key++)
        __builtin_prefetch(s->upcoming[IOP_KEY_TILE + key]);
    const int64_t first_count = plan->latent ? IOP_KEY_TILE / 2 : IOP_KEY_TILE;
    s->during_scores = (iop_upcoming){s->upcoming, first_count, iop_stored_bytes(&plan->keys)};
    s->during_values = (iop_upcoming){s->upcoming + first_count, first_count,
                                      iop_stored_bytes(plan->latent ? &plan->keys : &plan->values)};
}
