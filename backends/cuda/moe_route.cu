#include "operators.cuh"
#include "product.cuh"

namespace {

/* A preference as an integer of the same order, with NaN last. Preferences are doubles, because adding a bias in f32
 * can make a tie of two that differ. */
using rank_key = unsigned long long;
constexpr rank_key CLOSED = 0, NOT_A_NUMBER = 1, SIGN = 1ULL << 63;

DEVICE rank_key key_of(double value) {
    const rank_key bits = __double_as_longlong(value + 0.0); /* -0 ties with 0 */
    return isnan(value) ? NOT_A_NUMBER : bits & SIGN ? ~bits : bits | SIGN;
}

struct candidate {
    rank_key key = ~0ULL; /* ahead of every real one */
    int index = -1;

    DEVICE bool precedes(candidate other) const {
        return key > other.key || (key == other.key && index < other.index);
    }
    DEVICE double value() const {
        return __longlong_as_double(key & SIGN ? key & ~SIGN : ~key);
    }
};

/* Selection keeps no marks: the next best is the best of those behind the last. */
DEVICE candidate best_after(team sharers, const rank_key *keys, int count, candidate last) {
    candidate own = {CLOSED, INT_MAX};
    for (int i = sharers.member(); i < count; i += sharers.size) {
        const candidate next = {keys[i], i};
        if (last.precedes(next) && next.precedes(own)) own = next;
    }
    const rank_key best = sharers.largest(own.key);
    return {best, -sharers.largest(own.key == best ? -own.index : -INT_MAX)};
}

struct route_work {
    iop_moe_route_args args;
    matrix_stack logits;
    rank_key *keys; /* [tokens, 2 experts]: of the experts, then of their groups */
    int experts;
};

class token_scores {
  public:
    DEVICE token_scores(const route_work &w, int64_t token)
        : logits(w.logits.row(0, token)), softmax(w.args.score == IOP_SCORE_SOFTMAX) {
        if (!softmax) return;
        float largest = -INFINITY;
        double total = 0;
        for (int e = lane_index(); e < w.experts; e += WARP)
            largest = fmaxf(largest, logit(e));
        largest = whole_warp().largest(largest);
        shift = isfinite(largest) ? largest : 0;
        for (int e = lane_index(); e < w.experts; e += WARP)
            total += exp(logit(e) - shift);
        total = whole_warp().sum(total);
        factor = total == 0 ? 0 : 1 / total;
    }
    DEVICE float logit(int expert) const {
        return load(logits + expert);
    }
    DEVICE double score(int expert) const {
        return softmax ? exp(logit(expert) - shift) * factor : 1 / (1 + exp(-(double)logit(expert)));
    }

  private:
    cursor logits;
    bool softmax;
    double shift = 0, factor = 1;
};

DEVICE void close_worse_groups(const iop_moe_route_args &a, rank_key *keys, int experts) {
    const int groups = (int)a.groups, size = experts / groups;
    rank_key *const group_keys = keys + experts;
    const team sharers = {4};
    for (int group = lane_index() / sharers.size; group < groups; group += WARP / sharers.size) {
        const candidate best = best_after(sharers, keys + group * size, size, {});
        double merit = best.value();
        if (a.group_score == IOP_GROUP_TOP2_SUM && size > 1)
            merit += best_after(sharers, keys + group * size, size, best).value();
        if (sharers.member() == 0) group_keys[group] = key_of(merit);
    }
    __syncwarp();
    candidate last_kept;
    for (int kept = 0; kept < a.top_groups; kept++)
        last_kept = best_after(whole_warp(), group_keys, groups, last_kept);
    for (int e = lane_index(); e < experts; e += WARP)
        if (last_kept.precedes({group_keys[e / size], e / size})) keys[e] = CLOSED;
    __syncwarp();
}

__global__ void moe_route_kernel(const __grid_constant__ route_work w) {
    const iop_moe_route_args &a = w.args;
    const int64_t token = whole_warp().index();
    if (token >= a.expert_ids.shape[0]) return;
    int32_t *const ids = (int32_t *)at(a.expert_ids, token).address;
    float *const weights = (float *)at(a.expert_weights, token).address;
    if (load_or(at(a.token_mask) + token, 1) == 0) {
        for (int k = lane_index(); k < a.top_k; k += WARP) {
            ids[k] = -1;
            weights[k] = 0;
        }
        return;
    }

    const token_scores scores(w, token);
    rank_key *const keys = w.keys + token * 2 * w.experts;
    const bool by_logit = !present(a.selection_bias) && a.groups <= 1;
    for (int e = lane_index(); e < w.experts; e += WARP)
        keys[e] = key_of(by_logit ? scores.logit(e) : scores.score(e) + load_or(at(a.selection_bias) + e, 0));
    __syncwarp();
    if (a.groups > 1) close_worse_groups(a, keys, w.experts);

    candidate chosen;
    for (int k = 0; k < a.top_k; k++) {
        chosen = best_after(whole_warp(), keys, w.experts, chosen);
        if (k % WARP == lane_index()) ids[k] = chosen.index;
    }
    double total = 0;
    for (int k = lane_index(); k < a.top_k; k += WARP)
        total += scores.score(ids[k]);
    const double divisor = a.renormalize ? whole_warp().sum(total) : 1;
    for (int k = lane_index(); k < a.top_k; k += WARP) {
        const double factor = a.scale * load_or(at(a.expert_scale) + ids[k], 1);
        weights[k] = divisor == 0 ? 0 : (float)(scores.score(ids[k]) / divisor * factor);
    }
}

matrix_stack router_logits(job &j, const iop_moe_route_args &a, const iop_weight &gate) {
    const int64_t tokens = a.x.shape[0];
    const matrix_stack logits = reserve_rows(j, IOP_F32, tokens, gate.rows);
    multiplier products;
    products.expect(1, tokens, gate.rows, gate.columns);
    products.reserve(j);
    if (!j.is_query) products.multiply(j, {stack_of_heads(a.x), &gate, logits, 1, tokens, {at(a.gate_bias)}});
    return logits;
}

} // namespace

void moe_route(job &j, const iop_moe_route_args &a) {
    const iop_weight *gate = present(a.logits) ? nullptr : &weight_of(j, a.gate_weight, "gate_weight");
    const int64_t tokens = a.expert_ids.shape[0], experts = gate ? gate->rows : a.logits.shape[1];
    const matrix_stack logits = gate ? router_logits(j, a, *gate) : stack_of_heads(a.logits);
    const route_work w = {a, logits, j.reserve<rank_key>(tokens * 2 * experts), (int)experts};
    if (!j.is_query) j.launch(moe_route_kernel, grid_of_threads(tokens * WARP), w);
}
