/* The shared memory of the wgmma kernel, and the three warps that fill it: one takes items and loads their keys, one
 * loads values, and one queries. */
#pragma once

#include "hopper.cuh"
#include "items.cuh"

/* A block has two computing warpgroups. They have 64 rows each or, for MLA, half the columns each of the same rows. */
template <int KEY_PANELS_, int VALUE_PANELS_, int KEYS_, int STAGES_, bool LATENT_ = false>
struct wgmma_shape {
    static constexpr int KEY_PANELS = KEY_PANELS_;
    static constexpr int VALUE_PANELS = VALUE_PANELS_; /* of one warpgroup */
    static constexpr int KEYS = KEYS_;
    static constexpr int STAGES = STAGES_;
    static constexpr bool LATENT = LATENT_;
    static constexpr int ROWS = LATENT ? 64 : 128;
    static constexpr int PANEL_BYTES = KEYS * PANEL_ROW_BYTES;
};

/* A tensor [blocks, heads, rows, columns] to the copy engine, in boxes of tile.alignment rows and of one. */
struct cache_maps {
    CUtensorMap boxes;
    CUtensorMap single_rows;
};

/* For MLA, the second of each is the rotary part. Otherwise the second cache is the values. */
struct tensor_maps {
    CUtensorMap queries[2];
    cache_maps caches[2];
};

constexpr int ITEM_SLOTS = 2;
constexpr int COMPUTING_WARPS = 2 * WARPGROUP / WARP;

/* What MLA's first warpgroup hands the second, thread to thread. */
struct handover {
    uint4 weights[4][WARPGROUP];
    float2 fading[WARPGROUP];
};

template <class S>
struct wgmma_shared {
    char queries[S::KEY_PANELS][S::ROWS * PANEL_ROW_BYTES];
    char keys[S::STAGES][S::KEY_PANELS][S::PANEL_BYTES];
    std::conditional_t<S::LATENT, handover, char[S::STAGES][S::VALUE_PANELS][S::PANEL_BYTES]> values;
    work_item items[ITEM_SLOTS];
    ring<ITEM_SLOTS> item_ring;
    ring<1> query_ring, handover_ring;
    ring<S::STAGES> key_ring, value_ring;

    DEVICE void initialize() {
        item_ring.initialize(COMPUTING_WARPS + (S::LATENT ? 1 : 2));
        query_ring.initialize(S::LATENT ? COMPUTING_WARPS / 2 : COMPUTING_WARPS);
        handover_ring.initialize(COMPUTING_WARPS / 2, COMPUTING_WARPS / 2);
        key_ring.initialize(COMPUTING_WARPS);
        value_ring.initialize(COMPUTING_WARPS);
        publish_barriers();
    }

    /* For the warps that follow the one that takes the items. */
    template <class F>
    DEVICE void for_items(F work) {
        for (uint32_t use = 0;; use++) {
            item_ring.await_full(use);
            const work_item &item = items[use % ITEM_SLOTS];
            if (item.sequence < 0) return;
            work(item);
            __syncwarp();
            item_ring.release(use);
        }
    }
};

DEVICE key_place place_of_lane(key_place own, int lane) {
    return {__shfl_sync(ALL_LANES, own.block, lane), __shfl_sync(ALL_LANES, own.row, lane)};
}

constexpr int BOXES_AT_ONCE = 4;

/* Has one lane call copy(row, place) for each lane's box. One box at a time, the shuffles would take longer than the
 * tensor cores do over a step. */
template <class F>
DEVICE void for_small_boxes(key_place own, int box_rows, int rows, F copy) {
#pragma unroll 1
    for (int lane = 0; lane * box_rows < rows; lane += BOXES_AT_ONCE) {
        key_place boxes[BOXES_AT_ONCE];
#pragma unroll
        for (int i = 0; i < BOXES_AT_ONCE; i++)
            boxes[i] = place_of_lane(own, lane + i);
        if (!is_elected()) continue;
#pragma unroll
        for (int i = 0; i < BOXES_AT_ONCE; i++)
            copy((lane + i) * box_rows, boxes[i]);
    }
}

/* Loads an item's steps of keys or of values. Each lane looks up one box of rows, a step ahead. A box that the
 * sequence's end or a window's start cuts goes row by row, so that what lies beyond, which may be NaN, becomes zeros.
 */
template <class S, int PANELS>
DEVICE void load_steps(const attention_problem &p, const work_item &item, const cache_maps *maps,
                       char (*stages)[PANELS][S::PANEL_BYTES], ring<S::STAGES> &barriers, uint32_t &use) {
    const int box_rows = p.tile.alignment, own_row = lane_index() * box_rows, steps = in_every_lane(item.steps);
    const int first_seen = item.first_seen, stored = (int)p.shard.keys_before(item.plan.kv_len);
    const int head = in_every_lane(item.key_head);
    const uint64_t policy = cache_policy(in_every_lane(item.plan.q_len <= p.tile.tokens && p.tile.head_chunks == 1));
    const auto entry_in = [&](int step) {
        return entry_of_key(p, item,
                            own_row < S::KEYS && step < steps ? item.first_key + step * S::KEYS + own_row : INT_MAX);
    };
    table_entry next = entry_in(0);
    for (int step = 0; step < steps; step++, use++) {
        const int first_key = item.first_key + step * S::KEYS, key = first_key + own_row;
        const key_place own = place_of_entry(p, item, next);
        next = entry_in(step + 1);
        const unsigned cut = __ballot_sync(ALL_LANES, own.block >= 0 && (key < first_seen || key + box_rows > stored));
        barrier &arrival = barriers.filled[use % S::STAGES];
        const auto copy = [&](CUtensorMap cache_maps::*form, int row, key_place from) {
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++) {
                const bool rotary = S::LATENT && panel == PANELS - 1;
                copy_box(stages[use % S::STAGES][panel] + row * PANEL_ROW_BYTES, maps[rotary].*form,
                         {rotary ? 0 : panel * PANEL, from.row, head, from.block}, arrival, policy);
            }
        };

        barriers.await_empty(use);
        if (lane_index() == 0) arrival.arrive_expecting(PANELS * S::PANEL_BYTES);
        if (!cut && BOXES_AT_ONCE * box_rows <= S::KEYS) {
            for_small_boxes(own, box_rows, S::KEYS,
                            [&](int row, key_place box) { copy(&cache_maps::boxes, row, box); });
            continue;
        }
#pragma unroll 1
        for (int lane = 0, row = 0; row < S::KEYS; lane++, row += box_rows) {
            const key_place box = place_of_lane(own, lane);
            if (!(cut >> lane & 1)) {
                if (is_elected()) copy(&cache_maps::boxes, row, box);
                continue;
            }
#pragma unroll 1
            for (int offset = 0; offset < box_rows; offset++) {
                const bool kept = first_key + row + offset >= first_seen && first_key + row + offset < stored;
                const key_place single = {in_every_lane(kept ? box.block : -1), box.row + offset};
                if (is_elected()) copy(&cache_maps::single_rows, row + offset, single);
            }
        }
    }
}

/* The next item is claimed as late as still keeps the loads ahead, so that it goes to the block that is free first. */
template <class S>
DEVICE void take_items_and_load_keys(const attention_problem &p, const tensor_maps &maps, wgmma_shared<S> &shared) {
    uint32_t key_use = 0;
    for (uint32_t use = 0;; use++) {
        work_item &item = shared.items[use % ITEM_SLOTS];
        shared.item_ring.await_empty(use);
        const work_item found = item_at(p, use == 0 ? blockIdx.x : claim_item(p));
        if (lane_index() == 0) item = found;
        shared.item_ring.publish(use);
        __syncwarp();
        if (item.sequence < 0) return;
        load_steps<S>(p, item, &maps.caches[0], shared.keys, shared.key_ring, key_use);
    }
}

template <class S>
DEVICE void load_values(const attention_problem &p, const tensor_maps &maps, wgmma_shared<S> &shared) {
    uint32_t use = 0;
    if constexpr (!S::LATENT)
        shared.for_items([&](const work_item &item) {
            load_steps<S>(p, item, &maps.caches[1], shared.values, shared.value_ring, use);
        });
}

/* The box may take in other sequences' queries. Their rows are computed and dropped. */
template <class S>
DEVICE void load_queries(const attention_problem &p, const tensor_maps &maps, wgmma_shared<S> &shared) {
    uint32_t use = 0;
    shared.for_items([&](const work_item &item) {
        if (item.steps == 0) return;
        shared.query_ring.await_empty(use++);
        if (lane_index() != 0) return;
        barrier &arrival = shared.query_ring.filled[0];
        arrival.arrive_expecting(S::KEY_PANELS * p.tile.heads * p.tile.tokens * PANEL_ROW_BYTES);
#pragma unroll
        for (int panel = 0; panel < S::KEY_PANELS; panel++) {
            const bool rotary = S::LATENT && panel == S::KEY_PANELS - 1;
            copy_box(shared.queries[panel], maps.queries[rotary],
                     {rotary ? 0 : panel * PANEL, item.first_head, item.first_token, 0}, arrival, cache_policy(false));
        }
    });
}
