/* Which cache blocks, rows of a table and experts a call uses, and their numbers once the others are left out. */
#include "common/visibility.h"
#include "trace/snapshot.h"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

iop_selection *iop_selection_for(iop_snapshot *s, const char *name) {
    if (strcmp(name, "cos_sin_table") == 0) return &s->positions;
    if (starts_with(name, "gate_up") || starts_with(name, "down") || strcmp(name, "table") == 0) return &s->matrices;
    const iop_tensor *tensor = iop_snapshot_field(s, &s->args, name);
    const bool of_cache = strstr(name, "cache") || strcmp(name, "k_scale") == 0 || strcmp(name, "v_scale") == 0;
    return of_cache && tensor && tensor->rank >= 3 ? &s->blocks : NULL;
}

/* `slots_per_unit` is 0 for anything but a cache. */
static bool begin(iop_snapshot *s, iop_selection *selection, int64_t units, int64_t slots_per_unit) {
    if (selection->places) return true;
    *selection = (iop_selection){.units = units, .slots_per_unit = iop_max(slots_per_unit, 1)};
    if (slots_per_unit) selection->slots = iop_snapshot_memory(s, units * slots_per_unit, 1);
    selection->places = iop_snapshot_memory(s, units, sizeof *selection->places);
    return selection->places != NULL;
}

/* Until the selection is finished, `places` holds 1 for a unit that is used. */
static void mark(iop_selection *selection, int64_t slot) {
    if (slot < 0) return;
    selection->places[slot / selection->slots_per_unit] = 1;
    if (selection->slots) selection->slots[slot] = 1;
}

/* Operators refuse a table without rows, so one unit always stays. */
static void finish(iop_selection *selection) {
    if (!selection->places) return;
    for (int64_t unit = 0; unit < selection->units; unit++)
        selection->places[unit] = selection->places[unit] ? selection->kept++ : -1;
    if (selection->kept == 0 && selection->units > 0) selection->places[0] = selection->kept++;
}

static int64_t element_count(const iop_tensor *tensor) {
    return iop_row_count(tensor) * iop_row_length(tensor);
}

/* The keys from the first that any query of a sequence sees to the last. */
static void mark_visible_keys(iop_selection *blocks, const iop_attention_args *a) {
    const int64_t block_size = blocks->slots_per_unit;
    for (int64_t index = 0; index + 1 < a->q_starts.shape[0]; index++) {
        const iop_sequence sequence = iop_sequence_at(a, index);
        int64_t first = INT64_MAX, end = 0;
        for (int64_t query = 0; query < sequence.q_len; query++) {
            const iop_view view = iop_view_of(a, &sequence, query);
            if (view.first >= view.end) continue;
            first = iop_min(first, view.first);
            end = iop_max(end, view.end);
        }
        for (int64_t key = first; key < end; key++) {
            const int64_t block = iop_index_at(&a->block_table, index * a->block_table.strides[0] + key / block_size);
            if (block >= 0 && block < blocks->units) mark(blocks, block * block_size + key % block_size);
        }
    }
}

static void mark_indices(iop_snapshot *s, const iop_any_args *host, const iop_arg *arg, iop_selection *selection) {
    const iop_tensor *indices = iop_snapshot_field(s, host, arg->name);
    if (strcmp(arg->name, "block_table") == 0) {
        const bool latent = s->validation.op->id == IOP_OPERATOR_mla_attention;
        const iop_attention_args plain = latent ? iop_mla_as_attention(&host->mla_attention) : host->attention;
        mark_visible_keys(selection, &plain);
        return;
    }
    const iop_tensor *chosen = strcmp(arg->name, "expert_map") == 0 ? &host->moe_experts.expert_ids : NULL;
    for (int64_t i = 0, count = element_count(chosen ? chosen : indices); i < count; i++) {
        const int64_t place = chosen ? iop_index_at(chosen, i) : i;
        if (place >= 0) mark(selection, iop_index_at(indices, place));
    }
}

/* An index of what was left out becomes -1. */
static void renumber(const iop_tensor *indices, const iop_selection *selection, int64_t per_unit) {
    for (int64_t i = 0, count = element_count(indices); i < count; i++) {
        const int64_t old = iop_index_at(indices, i);
        if (old < 0) continue;
        const int64_t place = old / per_unit < selection->units ? selection->places[old / per_unit] : -1;
        const int64_t index = place < 0 ? -1 : place * per_unit + old % per_unit;
        if (indices->dtype == IOP_I64)
            ((int64_t *)indices->data)[i] = index;
        else
            ((int32_t *)indices->data)[i] = (int32_t)index;
    }
}

/* The selection that an argument's values index; NULL if they index none. */
static iop_selection *indexed_by(iop_snapshot *s, const iop_any_args *host, const iop_arg *arg) {
    if (!arg->selects || !iop_snapshot_field(s, host, arg->name)) return NULL;
    if (strcmp(arg->name, "expert_ids") == 0 && iop_snapshot_field(s, host, "expert_map")) return NULL;
    const iop_tensor *target = iop_snapshot_field(s, host, arg->selects);
    iop_selection *selection = target ? iop_selection_for(s, arg->selects) : NULL;
    if (!selection) return NULL;
    const iop_arg *target_arg = iop_operator_arg_find(&s->validation.op->public, arg->selects);
    if (target_arg->kind == IOP_ARG_WEIGHT && target->rank == 2 &&
        !iop_has_separable_rows(iop_snapshot_weight(s, target_arg)))
        return NULL;
    return begin(s, selection, target->shape[0], selection == &s->blocks ? target->shape[1] : 0) ? selection : NULL;
}

void iop_select_used(iop_snapshot *s, const iop_any_args *host) {
    const iop_definition *op = s->validation.op;
    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        iop_selection *selection = indexed_by(s, host, arg);
        if (selection) mark_indices(s, host, arg, selection);
    }
    finish(&s->blocks);
    finish(&s->positions);
    finish(&s->matrices);
    for (const iop_arg *arg = op->args; arg < op->args + op->arg_count; arg++) {
        const iop_selection *selection = indexed_by(s, host, arg);
        if (!selection) continue;
        const int64_t per_unit = strcmp(arg->name, "block_table") == 0 ? 1 : selection->slots_per_unit;
        renumber(iop_snapshot_field(s, host, arg->name), selection, per_unit);
    }
}
