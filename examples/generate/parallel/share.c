#include "share.h"

#include <inttypes.h>
#include <stdlib.h>

static bool splits_kv_heads(const model_share *share, const model_config *config) {
    return share->shards == 1 && !config->latent.rank;
}

static int64_t most_kv_heads(const model_config *config) {
    int64_t most = 1;
    for (int64_t i = 0; i < config->layer_count; i++)
        most = config->layers[i].kv_heads > most ? config->layers[i].kv_heads : most;
    return most;
}

/* A part takes whole groups of the query heads that read one key head or, if groups are too few, some of one. */
static range q_heads_of(int64_t heads, int64_t groups, int64_t part, int64_t parts) {
    const int64_t size = heads / groups;
    if (parts <= groups) return scaled(even_part(groups, part, parts), size);
    int64_t group = 0;
    while (!holds(even_part(parts, group, groups), part))
        group++;
    const range sharers = even_part(parts, group, groups), own = even_part(size, part - sharers.first, sharers.count);
    return (range){group * size + own.first, own.count};
}

static range kv_heads_read_by(range q_heads, int64_t group_size) {
    const int64_t first = q_heads.first / group_size;
    return (range){first, (end_of(q_heads) - 1) / group_size + 1 - first};
}

range kv_heads_of(const model_share *share, const model_config *config, const layer_config *layer) {
    if (share->parts == 1 || !splits_kv_heads(share, config)) return whole(layer->kv_heads);
    return kv_heads_read_by(share->q_heads, config->q_heads / layer->kv_heads);
}

/* Cuts between the blocks of quantised formats, where that leaves the parts nearly equal. */
range inner_of(const model_share *share, const layer_config *layer) {
    static const int64_t blocks[] = {128, 32, 2};
    for (size_t i = 0; i < COUNT(blocks); i++) {
        const int64_t count = layer->inner / blocks[i];
        const bool even = count % share->parts == 0 || count >= (blocks[i] > 2 ? 8 : 1) * share->parts;
        if (layer->inner % blocks[i] == 0 && even)
            return scaled(even_part(count, share->part, share->parts), blocks[i]);
    }
    return even_part(layer->inner, share->part, share->parts);
}

static bool check_enough(int64_t count, const char *of, int64_t ranks, problem *why) {
    return count >= ranks || FAIL(why, "the model has %" PRId64 " %s, too few for %" PRId64 " ranks", count, of, ranks);
}

/* Attention gives each of its key heads equally many query heads. */
static bool check_groups(const model_config *config, range q_heads, int64_t ranks, problem *why) {
    for (int64_t i = 0; i < config->layer_count; i++) {
        const int64_t size = config->q_heads / config->layers[i].kv_heads;
        const range read = kv_heads_read_by(q_heads, size);
        if (read.count == 1 || read.count * size == q_heads.count) continue;
        return FAIL(why,
                    "%" PRId64 " ranks cannot split both the %" PRId64 " key heads of layer %" PRId64
                    " and the %" PRId64 " of others; try a divisor of both, or --context-parallel",
                    ranks, config->layers[i].kv_heads, i, most_kv_heads(config));
    }
    return true;
}

static bool split_each_layer(model_share *share, const model_config *config, problem *why) {
    const int64_t parts = share->parts;
    if (!check_enough(config->q_heads, "query heads", parts, why)) return false;
    check_enough(config->vocabulary, "tokens in its vocabulary", parts, why);
    for (const layer_config *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        if (layer->inner) check_enough(layer->inner, "columns in an MLP", parts, why);
        if (layer->has_experts) check_enough(config->experts.count, "experts", parts, why);
    }
    const bool by_groups = splits_kv_heads(share, config);
    for (int64_t part = 0; part < parts; part++) {
        const range heads = q_heads_of(config->q_heads, by_groups ? most_kv_heads(config) : 1, part, parts);
        if (by_groups) check_groups(config, heads, parts, why);
        share->head_counts[part] = heads.count;
        if (part == share->part) share->q_heads = heads;
    }
    share->experts = even_part(config->experts.count, share->part, parts);
    share->vocabulary = even_part(config->vocabulary, share->part, parts);
    return !failed(why);
}

/* Lists 0, each layer from which on none reads an earlier one's cache, and the end. Returns the groups between. */
static int64_t list_cuts(const model_config *config, int64_t *cuts) {
    int64_t count = 0;
    for (int64_t cut = 0; cut <= config->layer_count; cut++) {
        int64_t reader = cut;
        while (reader < config->layer_count && config->layers[reader].cache_owner >= cut)
            reader++;
        if (reader == config->layer_count) cuts[count++] = cut;
    }
    return count - 1;
}

static bool refuse_stages(const int64_t *cuts, int64_t groups, int64_t ranks, problem *why) {
    int64_t joined = 0;
    while (joined + 1 < groups && cuts[joined + 1] - cuts[joined] == 1)
        joined++;
    return FAIL(why,
                "layers %" PRId64 " to %" PRId64 " share caches and must stay together, which leaves %" PRId64
                " stages, too few for %" PRId64 " ranks",
                cuts[joined], cuts[joined + 1] - 1, groups, ranks);
}

/* Each stage ends at the cut nearest to an even split of what is left, but leaves a group for every later stage. */
static bool split_by_layers(model_share *share, const model_config *config, const rank_group *group, problem *why) {
    int64_t cuts[MAX_LAYERS + 1] = {0};
    const int64_t groups = list_cuts(config, cuts);
    if (!check_enough(config->layer_count, "layers", group->ranks, why)) return false;
    if (groups < group->ranks) return refuse_stages(cuts, groups, group->ranks, why);
    for (int64_t stage = 0, first = 0; stage <= group->rank; stage++) {
        const int64_t left = group->ranks - stage, ideal = cuts[first] + (config->layer_count - cuts[first]) / left;
        int64_t end = first + 1;
        while (end < groups - (left - 1) && llabs(cuts[end + 1] - ideal) <= llabs(cuts[end] - ideal))
            end++;
        share->layers = (range){cuts[first], cuts[end] - cuts[first]};
        first = end;
    }
    if (group->rank < group->ranks - 1) share->vocabulary = whole(0);
    return true;
}

bool plan_share(model_share *share, const model_config *config, const rank_group *group, problem *why) {
    *share = (model_share){.parts = 1,
                           .shards = cache_shards(group),
                           .layers = whole(config->layer_count),
                           .q_heads = whole(config->q_heads),
                           .experts = whole(config->experts.count),
                           .vocabulary = whole(config->vocabulary)};
    if (!group->comm) return true;
    if (group->mode == SPLIT_PIPELINE)
        return split_by_layers(share, config, group, why) || problem_locate(why, "--pipeline");
    share->part = group->rank;
    share->parts = group->ranks;
    share->shard = group->rank % share->shards;
    return split_each_layer(share, config, why);
}
