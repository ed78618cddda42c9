#include "cost.h"

#include <math.h>
#include <string.h>

#include "inferop/backend.h"

/* How much of its indexed tensors a call touches. */
typedef struct reach {
    double cache_rows;
    double pairs;   /* of a query and a key that it sees */
    double choices; /* of an expert by a token */
    double experts; /* that any token chose */
} reach;

static bool is_op(const call *c, const char *name) {
    return strcmp(c->op->name, name) == 0;
}

static double elements(const call *c, const char *name) {
    const iop_tensor *tensor = call_tensor(c, name);
    return tensor ? (double)tensor_elements(tensor) : 0;
}

static double rows(const call *c, const char *name) {
    const iop_tensor *tensor = call_tensor(c, name);
    return tensor ? (double)tensor->shape[0] : 0;
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

static iop_tensor read_back(arena *memory, const call *c, const char *name) {
    const iop_tensor *tensor = call_tensor(c, name);
    return tensor ? arena_download(memory, *tensor) : (iop_tensor){0};
}

/* A double, because the indices have not been checked yet and their sums must not overflow. */
static double index_at(const iop_tensor *indices, int64_t i) {
    if (indices->dtype == IOP_I64) return (double)((const int64_t *)indices->data)[i];
    return ((const int32_t *)indices->data)[i];
}

typedef struct key_range {
    double first, end;
} key_range;

/* Draft masks and image spans count as causal. */
static key_range visible_keys(const call *c, double position, double length) {
    const double window = (double)call_integer(c, "sliding_window"), chunk = (double)call_integer(c, "chunk");
    const iop_optional_int *lookahead = call_find(c, "lookahead");
    key_range keys = {0, length};
    if (call_integer(c, "causal")) keys.end = fmin(keys.end, position + 1);
    if (lookahead && lookahead->given) keys.end = fmin(keys.end, position + 1 + (double)lookahead->value);
    if (window > 0) keys.first = fmax(keys.first, position + 1 - window);
    if (chunk > 0) {
        const double start = floor(position / chunk) * chunk;
        keys = (key_range){fmax(keys.first, start), fmin(keys.end, start + chunk)};
    }
    return keys;
}

static reach attention_reach(arena *memory, const call *c) {
    const bool paged = call_tensor(c, "kv_lens") != NULL;
    const iop_tensor starts = read_back(memory, c, "q_starts"),
                     kv = read_back(memory, c, paged ? "kv_lens" : "kv_starts");
    const double shards = fmax(1, (double)call_integer(c, "shard_count"));
    reach total = {0};
    for (int64_t b = 0; starts.data && kv.data && b + 1 < starts.shape[0]; b++) {
        const double queries = fmin(index_at(&starts, b + 1) - index_at(&starts, b), rows(c, "out"));
        const double length = paged ? index_at(&kv, b) : index_at(&kv, b + 1) - index_at(&kv, b);
        double seen = 0; /* both ends of the range only grow from one query to the next */
        for (int64_t n = 0; (double)n < queries; n++) {
            const key_range keys = visible_keys(c, length - queries + (double)n, length);
            total.pairs += fmax(0, keys.end - keys.first) / shards;
            total.cache_rows += fmax(0, keys.end - fmax(keys.first, seen)) / shards;
            seen = fmax(seen, keys.end);
        }
    }
    return total;
}

static reach experts_reach(arena *memory, const call *c) {
    const iop_tensor ids = read_back(memory, c, "expert_ids"), map = read_back(memory, c, "expert_map");
    const double experts = rows(c, "down");
    bool *chosen = arena_host(memory, (size_t)experts, sizeof *chosen);
    reach total = {0};
    for (int64_t i = 0; chosen && ids.data && i < tensor_elements(&ids); i++) {
        double id = index_at(&ids, i);
        if (map.data) id = id >= 0 && id < (double)map.shape[0] ? index_at(&map, (int64_t)id) : -1;
        if (id < 0 || id >= experts) continue;
        total.choices++;
        total.experts += !chosen[(int64_t)id];
        chosen[(int64_t)id] = true;
    }
    return total;
}

static reach call_reach(arena *memory, const call *c) {
    if (call_tensor(c, "q_starts")) return attention_reach(memory, c);
    if (is_op(c, "moe_experts")) return experts_reach(memory, c);
    return (reach){.cache_rows = elements(c, "slots") + elements(c, "dst_slots")};
}

/* A cache, or its scales if it has one for each row. */
static bool is_cache(const iop_arg *arg, const iop_tensor *tensor) {
    const bool in_cache =
        strstr(arg->name, "cache") || strcmp(arg->name, "k_scale") == 0 || strcmp(arg->name, "v_scale") == 0;
    return in_cache && tensor->rank >= 3;
}

/* The share of a tensor that the call touches. */
static double touched_share(const call *c, const reach *r, const iop_arg *arg, const iop_tensor *tensor) {
    const char *name = arg->name;
    const double first_axis = (double)tensor->shape[0];
    if (arg->flags & IOP_ARG_ON_HOST || strcmp(name, "block_table") == 0) return 0;
    if (is_cache(arg, tensor)) {
        const int block_axis = call_integer(c, "cache_layout") == IOP_CACHE_NZ && tensor->rank == 4 ? 2 : 1;
        return ratio(r->cache_rows, first_axis * (double)tensor->shape[block_axis]);
    }
    if (is_op(c, "attention") && (strcmp(name, "k") == 0 || strcmp(name, "v") == 0))
        return ratio(r->cache_rows, first_axis);
    if (strcmp(name, "cos_sin_table") == 0) return ratio(rows(c, "q") ? rows(c, "q") : rows(c, "x"), first_axis);
    if (strstr(name, "table") == name) return ratio(elements(c, "ids"), rows(c, "table"));
    if (strstr(name, "gate_up") == name || strstr(name, "down") == name) return ratio(r->experts, first_axis);
    return 1;
}

/* Two 4-bit values share a byte. A handle's shape counts values already. */
static double weight_values(const call *c, const char *name) {
    const iop_tensor *weight = call_tensor(c, name);
    return elements(c, name) * (weight && weight->dtype == IOP_U8 && weight->layout != IOP_LAYOUT_PACKED ? 2 : 1);
}

/* A handle counts as its parts were stored. */
static double stored_bytes(const iop_tensor *tensor) {
    if (tensor->layout != IOP_LAYOUT_PACKED) return (double)tensor_bytes(tensor);
    const iop_weight *weight = tensor->data;
    const int64_t count = weight->pieces_per_matrix + (weight->matrices - 1) * weight->piece_step;
    double bytes = 0;
    for (const iop_weight_piece *piece = weight->pieces; piece < weight->pieces + count; piece++)
        bytes += (double)(tensor_bytes(&piece->weight) + tensor_bytes(&piece->scale) + tensor_bytes(&piece->zero));
    return bytes;
}

/* That of the call's arguments, or else of its first handle. */
static int64_t weight_format(const call *c) {
    const iop_arg *arg;
    for (int32_t i = 0; !call_integer(c, "format") && (arg = iop_operator_arg_at(c->op, i)); i++) {
        const iop_tensor *tensor = call_tensor(c, arg->name);
        if (tensor && tensor->layout == IOP_LAYOUT_PACKED) return ((const iop_weight *)tensor->data)->format;
    }
    return call_integer(c, "format");
}

/* Of the products whose weights may have any format. */
static double weight_multiply_adds(const call *c, const reach *r) {
    if (is_op(c, "moe_experts")) {
        return r->choices * ratio(weight_values(c, "gate_up") + weight_values(c, "down"), rows(c, "down"));
    }
    if (is_op(c, "linear")) return rows(c, "x") * weight_values(c, "weight");
    return rows(c, "x") * (weight_values(c, "w_down") + weight_values(c, "w_up"));
}

static double other_multiply_adds(const call *c, const reach *r) {
    if (!call_tensor(c, "q_starts"))
        return rows(c, "x") * (elements(c, "gate_weight") + elements(c, "w_uk") + elements(c, "w_uk_t"));
    const double widths = elements(c, "q") + elements(c, "q_latent") + elements(c, "q_rope") + elements(c, "out");
    return r->pairs * ratio(widths, rows(c, "out"));
}

/* No instruction multiplies fp8 by an integer. */
static bool multiplies_integers(const call *c) {
    const int64_t format = weight_format(c);
    return format != IOP_FORMAT_DENSE && format != IOP_FORMAT_FP8 &&
           (call_integer(c, "activations") == IOP_ACTIVATIONS_INT8 || call_integer(c, "quant_mode") != IOP_QUANT_NONE);
}

static bool multiplies_bf16(const arena *memory, const call *c) {
    const iop_tensor *x = call_tensor(c, "x");
    if (!x) x = call_tensor(c, "q");
    if (!x) x = call_tensor(c, "q_rope");
    return describe_context(memory->ctx).allow_bf16 || (x && x->dtype == IOP_BF16);
}

cost call_cost(arena *memory, const call *c) {
    const reach r = call_reach(memory, c);
    cost total = {.operations = 2 * other_multiply_adds(c, &r), .bf16_products = multiplies_bf16(memory, c)};
    *(multiplies_integers(c) ? &total.integer_operations : &total.operations) += 2 * weight_multiply_adds(c, &r);
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(c->op, i)); i++) {
        const iop_tensor *tensor = call_tensor(c, arg->name);
        if (!tensor) continue;
        const double bytes = stored_bytes(tensor) * fmin(1, touched_share(c, &r, arg, tensor));
        const bool written = arg->flags & IOP_ARG_ROW_SCALES ? tensor->rank == 3 : arg->flags & IOP_ARG_WRITTEN;
        if (!written) {
            total.read += bytes;
        } else if (is_cache(arg, tensor) || !(arg->flags & IOP_ARG_READ)) {
            total.written += bytes; /* a cache's rows are replaced, not read */
            if (is_op(c, "cache_copy")) total.read += bytes;
        } else {
            total.updated += bytes;
        }
    }
    return total;
}
