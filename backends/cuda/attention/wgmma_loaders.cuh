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
    ring<1> query_ring;
    ring<S::STAGES> key_ring, value_ring;

    DEVICE void initialize() {
        item_ring.initialize(COMPUTING_WARPS + (S::LATENT ? 1 : 2));
        query_ring.initialize(S::LATENT ? COMPUTING_WARPS / 2 : COMPUTING_WARPS);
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

/* Loads an item's steps of keys or of values. A lane takes a box of rows from one block. A box that the sequence's end
 * or a window's start cuts goes row by row, so that what lies beyond, which may be NaN, becomes zeros. */
template <class S, int PANELS>
DEVICE void load_steps(const attention_problem &p, const work_item &item, const cache_maps *maps,
                       char (*stages)[PANELS][S::PANEL_BYTES], ring<S::STAGES> &barriers, uint32_t &use) {
    const int box_rows = p.tile.alignment, own_row = lane_index() * box_rows;
    const int stored = (int)p.shard.keys_before(item.plan.kv_len);
    for (int step = 0; step < item.steps; step++, use++) {
        const int first_key = item.first_key + step * S::KEYS, key = first_key + own_row;
        const key_place place = own_row < S::KEYS ? place_of_key(p, item, key) : key_place{-1, 0};
        const bool cut = place.block >= 0 && (key < item.first_seen || key + box_rows > stored);
        barrier &arrival = barriers.filled[use % S::STAGES];
        const auto copy = [&](CUtensorMap cache_maps::*form, int row, key_place from) {
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++) {
                const bool rotary = S::LATENT && panel == PANELS - 1;
                copy_box(stages[use % S::STAGES][panel] + row * PANEL_ROW_BYTES, maps[rotary].*form,
                         {rotary ? 0 : panel * PANEL, from.row, item.key_head, from.block}, arrival);
            }
        };

        barriers.await_empty(use);
        if (lane_index() == 0) arrival.arrive_expecting(PANELS * S::PANEL_BYTES);
        __syncwarp();
        if (own_row < S::KEYS && !cut) copy(&cache_maps::boxes, own_row, place);
        for (unsigned lanes = __ballot_sync(ALL_LANES, cut); lanes; lanes &= lanes - 1) {
            const int lane = __ffs(lanes) - 1;
            const key_place box = {__shfl_sync(ALL_LANES, place.block, lane), __shfl_sync(ALL_LANES, place.row, lane)};
            for (int offset = lane_index(); offset < box_rows; offset += WARP) {
                const int row = lane * box_rows + offset;
                const bool kept = first_key + row >= item.first_seen && first_key + row < stored;
                copy(&cache_maps::single_rows, row, {kept ? box.block : -1, box.row + offset});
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
        if (lane_index() == 0) {
            item = found;
            shared.item_ring.filled[use % ITEM_SLOTS].arrive();
        }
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
                     {rotary ? 0 : panel * PANEL, item.first_head, item.first_token, 0}, arrival);
        }
    });
}
