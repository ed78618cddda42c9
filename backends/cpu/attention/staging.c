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

static int64_t columns_in_use(uint64_t seen) {
    return iop_round_up(IOP_KEY_TILE - __builtin_clzll(seen), IOP_PANEL_COLUMNS);
}

/* Copies the rows to the values from `first` of the staged ones, and points `rows` at those. A row's last part is
 * padded with zeros to whole sixteens. Returns the bytes between the staged rows. */
static int64_t stage_rows(const iop_kernels *k, const iop_kv_source *source, uint64_t seen, const staging_area *staging,
                          int64_t first, const void **rows) {
    const int64_t bytes = iop_element_bytes(staging->dtype), stride = iop_staged_stride(staging->size) * bytes;
    const bool padded = first + source->size == staging->size && staging->size % IOP_PANEL_COLUMNS != 0;
    const int64_t columns = columns_in_use(seen);
    char *memory = staging->memory;
    if (staging->dtype == source->tensor->dtype && source->piece_size == source->size) {
        k->copy_rows(columns, rows, source->size * bytes, memory + first * bytes, stride);
    } else {
        for (int64_t column = 0; column < columns; column++)
            stage_row(k, source, staging->dtype, rows[column], memory + column * stride + first * bytes);
    }
    for (int64_t column = 0; padded && column < columns; column++) {
        for (int64_t piece = 0; piece < bytes; piece++) /* of a fixed size, which needs no call */
            memset(memory + column * stride + staging->size * bytes + piece * IOP_PANEL_COLUMNS, 0, IOP_PANEL_COLUMNS);
    }
    for (int64_t column = 0; column < IOP_KEY_TILE; column++)
        rows[column] = memory + column * stride;
    for (int64_t column = columns; column < IOP_KEY_TILE; column++)
        rows[column] = memory;
    return stride;
}

void iop_join_pieces(const iop_step *step, const iop_kv_source *source, uint64_t seen, const void **rows) {
    stage_rows(step->plan->k, source, seen, &(staging_area){step->scratch.keys, source->size, source->tensor->dtype}, 0,
               rows);
}

void iop_stage_keys(const iop_step *step, const iop_tile *tile, int64_t head, iop_staged *keys) {
    const iop_attention_plan *plan = step->plan;
    const iop_step_method *m = &step->method;
    const staging_area area = {step->scratch.keys, plan->key_size, m->key_dtype};
    iop_rows_of_head(&plan->keys, tile->rows, head, keys->rows);
    keys->row_bytes = m->stage_keys ? stage_rows(plan->k, &plan->keys, tile->seen, &area, 0, keys->rows) : 0;
    if (plan->latent && m->stage_keys) {
        const void *rotary[IOP_KEY_TILE];
        iop_rows_of_head(&plan->values, tile->rows + IOP_KEY_TILE, head, rotary);
        stage_rows(plan->k, &plan->values, tile->seen, &area, plan->keys.size, rotary);
    }
    memcpy(keys->rows + IOP_KEY_TILE, keys->rows, IOP_KEYS_AHEAD * sizeof *keys->rows);
    if (!m->keys_in_place)
        keys->panels = iop_pack_panels(plan->k, m->key_dtype, plan->key_size, columns_in_use(tile->seen), keys->rows,
                                       step->scratch.panels);
}

void iop_stage_values(const iop_step *step, const iop_tile *tile, int64_t head, iop_staged *values) {
    const iop_attention_plan *plan = step->plan;
    const staging_area area = {step->scratch.values, plan->value_size, step->method.value_dtype};
    iop_rows_of_head(&plan->values, tile->rows + IOP_KEY_TILE, head, values->rows);
    values->row_bytes = stage_rows(plan->k, &plan->values, tile->seen, &area, 0, values->rows);
}

iop_upcoming iop_part_in_streams(const iop_kv_source *source, const void *const *first_head, int64_t part,
                                 int64_t heads, const void *runs[IOP_KEY_TILE]) {
    const int64_t stream_keys = IOP_KEY_TILE / IOP_STREAMS;
    int64_t key = part * stream_keys / heads, head = part * stream_keys % heads;
    for (int64_t run = 0; run < IOP_KEY_TILE; run += IOP_STREAMS) {
        for (int64_t stream = 0; stream < IOP_STREAMS; stream++)
            runs[run + stream] = (const char *)first_head[stream * stream_keys + key] + head * source->head_bytes;
        if (++head == heads) {
            head = 0;
            key++;
        }
    }
    return (iop_upcoming){runs, IOP_KEY_TILE, iop_stored_bytes(source)};
}
