#include "reroute.h"

/* The experts in a new order: first those that the call uses, then the others. */
typedef struct ranking {
    iop_tensor ids; /* a copy on the host */
    int32_t *expert_at;
    int64_t *rank_of; /* from 1; 0 until it is ranked */
    int64_t experts, used;
} ranking;

/* `used` is 0 if the call cannot be rerouted. */
static ranking rank_experts(arena *memory, const call *c) {
    const iop_tensor *ids = call_tensor(c, "expert_ids"), *down = call_tensor(c, "down");
    if (!ids || !down || ids->dtype != IOP_I32 || call_tensor(c, "expert_map")) return (ranking){0};
    ranking r = {.ids = arena_download(memory, *ids), .experts = down->shape[0]};
    r.expert_at = arena_host(memory, (size_t)r.experts, sizeof *r.expert_at);
    r.rank_of = arena_host(memory, (size_t)r.experts, sizeof *r.rank_of);
    if (!r.ids.data || !r.expert_at || !r.rank_of) return (ranking){0};
    for (int64_t i = 0; i < tensor_elements(&r.ids); i++) {
        const int32_t id = ((const int32_t *)r.ids.data)[i];
        if (id < 0 || id >= r.experts || r.rank_of[id]) continue;
        r.expert_at[r.used] = id;
        r.rank_of[id] = ++r.used;
    }
    for (int32_t id = 0, next = (int32_t)r.used; id < r.experts; id++) {
        if (!r.rank_of[id]) r.expert_at[next++] = id;
    }
    return r;
}

size_t disjoint_routings(arena *memory, const call *c) {
    const ranking r = rank_experts(memory, c);
    return r.used ? (size_t)(r.experts / r.used) : 1;
}

call reroute(arena *memory, const call *c, size_t index) {
    const ranking r = rank_experts(memory, c);
    const call copy = call_create(memory, c->op, c->args);
    if (!copy.args || r.used == 0) return copy;
    int32_t *ids = r.ids.data;
    const int64_t routings = r.experts / r.used;
    /* The unused experts are dealt in turn, so that each routing is spread over the weights. */
    for (int64_t i = 0; i < tensor_elements(&r.ids); i++) {
        if (ids[i] >= 0 && ids[i] < r.experts)
            ids[i] = r.expert_at[r.used + (r.rank_of[ids[i]] - 1) * (routings - 1) + (int64_t)index - 1];
    }
    *call_tensor(&copy, "expert_ids") = arena_upload(memory, r.ids);
    return copy;
}
