#include "cpu/attention/tile.h"

static int64_t first_query(const iop_attention_plan *plan, const iop_unit *unit) {
    return unit->first_row / plan->group;
}

iop_tile_reader iop_start_reading(const iop_attention_plan *plan, const iop_unit *unit, iop_view *views,
                                  int64_t streams) {
    iop_tile_reader reader = {plan, unit, views, 0, INT64_MAX, streams};
    for (int64_t query = first_query(plan, unit); query * plan->group < unit->first_row + unit->rows;
         query++, views++) {
        *views = iop_view_of(plan->a, &unit->sequence, query);
        reader.first_common = iop_max(reader.first_common, views->first);
        reader.end_common = iop_min(reader.end_common, iop_min(views->end, views->first_draft));
    }
    return reader;
}

static uint64_t bits_below(int64_t count) {
    return count <= 0 ? 0 : count >= IOP_KEY_TILE ? IOP_ALL_KEYS : (UINT64_C(1) << count) - 1;
}

static uint64_t mask_of(const iop_tile_reader *reader, const iop_view *view, int64_t first_key) {
    uint64_t mask = bits_below(view->end - first_key) & ~bits_below(view->first - first_key);
    for (uint64_t drafts = mask & ~bits_below(view->first_draft - first_key); drafts; drafts &= drafts - 1) {
        const int column = __builtin_ctzll(drafts);
        if (!iop_view_shows(reader->plan->a, &reader->unit->sequence, view, first_key + column))
            mask &= ~(UINT64_C(1) << column);
    }
    return mask;
}

static void find_masks(const iop_tile_reader *reader, iop_tile *tile) {
    const iop_unit *unit = reader->unit;
    const int64_t group = reader->plan->group;
    tile->whole = tile->first_key >= reader->first_common && tile->first_key + IOP_KEY_TILE <= reader->end_common;
    if (tile->whole) {
        tile->seen = IOP_ALL_KEYS;
        memset(tile->masks, 0xff, (size_t)unit->rows * sizeof *tile->masks);
        return;
    }
    const iop_view *view = reader->views;
    for (int64_t row = 0, end = group - unit->first_row % group; row < unit->rows; end += group, view++) {
        const uint64_t mask = mask_of(reader, view, tile->first_key);
        tile->seen |= mask;
        for (; row < iop_min(end, unit->rows); row++)
            tile->masks[row] = mask;
    }
}

/* Neighbouring columns come from different parts of the tile: the hardware prefetches several streams faster. */
static int64_t column_of(int64_t key, int64_t streams) {
    const int64_t place = key * streams;
    return (place & (IOP_KEY_TILE - 1)) + place / IOP_KEY_TILE;
}

static const char *first_head_row(const iop_kv_source *source, int64_t head, int64_t block, int64_t row) {
    return (const char *)iop_at(source->tensor, block * source->tensor->strides[0]) + row * source->row_bytes +
           head * source->head_bytes;
}

/* The seen keys from `key` that lie in one block. Returns the key after them. */
static int64_t locate_run(const iop_tile_reader *reader, int64_t key, iop_tile *tile) {
    const iop_attention_plan *plan = reader->plan;
    const iop_attention_args *a = plan->a;
    const iop_sequence *sequence = &reader->unit->sequence;
    const uint64_t hidden = ~(tile->seen >> key);
    int64_t count = hidden ? __builtin_ctzll(hidden) : IOP_KEY_TILE;
    int64_t block = 0, row = sequence->first_row + tile->first_key + key;
    if (iop_present(&a->block_table)) {
        const int64_t block_size = a->k_cache.shape[1];
        block = iop_index_at(&a->block_table, sequence->index * a->block_table.strides[0] + row / block_size);
        row %= block_size;
        count = iop_min(count, block_size - row);
    }
    const int64_t streams = tile->whole ? reader->streams : 1;
    const char *keys = first_head_row(&plan->keys, reader->unit->first_head, block, row);
    const char *values = first_head_row(&plan->values, reader->unit->first_head, block, row);
    for (int64_t i = 0; i < count; i++) {
        const int64_t column = column_of(key + i, streams);
        tile->rows[column] = keys + i * plan->keys.row_bytes;
        tile->rows[IOP_KEY_TILE + column] = values + i * plan->values.row_bytes;
        tile->slots[column] = block * a->k_cache.shape[1] + row + i;
    }
    return key + count;
}

static void locate_keys(const iop_tile_reader *reader, iop_tile *tile) {
    for (uint64_t left = tile->seen; left;)
        left &= ~bits_below(locate_run(reader, __builtin_ctzll(left), tile));
    const int stand_in = __builtin_ctzll(tile->seen);
    for (uint64_t hidden = ~tile->seen; hidden; hidden &= hidden - 1) {
        const int column = __builtin_ctzll(hidden);
        tile->rows[column] = tile->rows[stand_in];
        tile->rows[IOP_KEY_TILE + column] = tile->rows[IOP_KEY_TILE + stand_in];
        tile->slots[column] = tile->slots[stand_in];
    }
}

static bool find_tile(const iop_tile_reader *reader, int64_t key, int64_t end, iop_tile *tile) {
    tile->seen = 0;
    for (tile->first_key = key - key % IOP_KEY_TILE; tile->first_key < end; tile->first_key += IOP_KEY_TILE) {
        find_masks(reader, tile);
        if (tile->seen) {
            locate_keys(reader, tile);
            return true;
        }
    }
    return false;
}

void iop_find_tiles(const iop_tile_reader *reader, int64_t key, int64_t end, int64_t most, iop_tile_run *run) {
    for (run->count = 0; run->count < most && find_tile(reader, key, end, &run->tiles[run->count]); run->count++) {
        const int64_t found = run->tiles[run->count].first_key;
        end = iop_min(end, (found | (most * IOP_KEY_TILE - 1)) + 1);
        key = found + IOP_KEY_TILE;
    }
}

void iop_rows_of_head(const iop_kv_source *source, const void *const *first_head, int64_t head, const void **rows) {
    const int64_t offset = head * source->head_bytes;
    for (int column = 0; column < IOP_KEY_TILE; column++)
        rows[column] = (const char *)first_head[column] + offset;
}

void iop_read_row_scales(const iop_tensor *scale, const iop_tile *tile, int64_t head, float *scales) {
    for (int column = 0; column < IOP_KEY_TILE; column++)
        scales[column] = iop_float_at(scale, iop_scale_offset(scale, tile->slots[column], head));
}
