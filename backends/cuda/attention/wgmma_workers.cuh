/* The computing warpgroups of the wgmma kernel. */
#pragma once

#include "softmax.cuh"
#include "wgmma_loaders.cuh"

template <int DTYPE, class S>
class wgmma_worker {
  public:
    DEVICE wgmma_worker(const attention_problem &problem, wgmma_shared<S> &memory, int warpgroup)
        : p(problem), shared(memory), group(warpgroup) {}

    DEVICE void run() {
        /* The first warpgroup has the first turn. */
        if (group == 1) pass_meeting(FIRST_MEETING);
        shared.for_items([&](const work_item &item) {
            if constexpr (S::LATENT) {
                if (group == 0)
                    lead(item);
                else
                    follow(item);
            } else if (group * 64 < item.tokens * p.tile.heads) {
                attend(item);
            } else {
                stand_by(item);
            }
            use += item.steps;
            query_use += item.steps > 0;
            handover_use += item.steps + 1;
        });
        if (group == 0) await_meeting(FIRST_MEETING);
    }

  private:
    static constexpr int FIRST_MEETING = 1; /* what the first warpgroup waits at; the second waits at the next */
    static constexpr int COLUMNS = S::VALUE_PANELS * PANEL;
    using softmax_type = online_softmax<S::KEYS>;
    using score_array = float[S::KEYS / 2];
    using weight_array = uint32_t[S::KEYS / 4];
    using sum_array = float[COLUMNS / 2];

    const attention_problem &p;
    wgmma_shared<S> &shared;
    const int group;
    uint32_t use = 0, query_use = 0, handover_use = 0; /* of the rings, before this item */

    DEVICE int first_row() const {
        return S::LATENT ? 0 : group * 64;
    }
    DEVICE int warp_row() const {
        return first_row() + threadIdx.x % WARPGROUP / WARP * 16;
    }
    DEVICE void await_other() const {
        await_meeting(FIRST_MEETING + group);
    }
    DEVICE void signal_other() const {
        pass_meeting(FIRST_MEETING + 1 - group);
    }

    DEVICE void start_scoring(score_array &scores, uint32_t stage) const {
        const auto queries = matrix_descriptor::of(shared.queries[0] + first_row() * PANEL_ROW_BYTES, 16);
        const auto keys = matrix_descriptor::of(shared.keys[stage % S::STAGES], 16);
        begin_products();
        start_scores<DTYPE, S::KEYS>(scores, queries, keys);
#pragma unroll
        for (int column = 16; column < S::KEY_PANELS * PANEL; column += 16) {
            const int panel = column / PANEL, within = column % PANEL * 2;
            add_scores<DTYPE, S::KEYS>(scores, queries + (panel * (int)sizeof shared.queries[0] + within),
                                       keys + (panel * S::PANEL_BYTES + within));
        }
        commit_products();
    }

    DEVICE void start_summing(sum_array &sums, weight_array &weights, const void *panels) const {
        constexpr int WIDTH = COLUMNS < 128 ? COLUMNS : 128;
        const auto values = matrix_descriptor::of(panels, S::PANEL_BYTES);
        pin(sums);
        pin(weights);
        begin_products();
#pragma unroll
        for (int key = 0; key < S::KEYS; key += 16)
#pragma unroll
            for (int column = 0; column < COLUMNS; column += WIDTH)
                add_values<DTYPE, WIDTH>(sums + column / 2, weights + key / 4,
                                         values + (column / PANEL * S::PANEL_BYTES + key * PANEL_ROW_BYTES));
        commit_products();
    }

    DEVICE void await_sums(sum_array &sums, weight_array &weights) const {
        await_products<0>();
        pin(sums);
        pin(weights);
    }

    /* Once step `step` is scored, its keys are free, and after the last one the queries too. */
    DEVICE void release_scored(int step, int steps) const {
        if (!S::LATENT) shared.key_ring.release(use + step);
        if (step == steps - 1) shared.query_ring.release(query_use);
    }

    /* The tensor cores are kept busy in two ways. A step's softmax runs beside the previous step's product with the
     * values, and the warpgroups take turns to start their products, so that one's softmax falls in the other's. */
    DEVICE void attend(const work_item &item) const {
        softmax_type softmax(p, item, warp_row());
        sum_array sums = {};
        const int steps = item.steps, first_key = item.first_key;
        if (steps > 0) {
            const bool take_turns = item.tokens * p.tile.heads > 64;
            score_array scores;
            weight_array weights;
            shared.query_ring.await_full(query_use);
            shared.key_ring.await_full(use);
            start_scoring(scores, use);
            await_products<0>();
            pin(scores);
            release_scored(0, steps);
            row_pair fading = softmax.weigh(scores, first_key);
            pack_weights<DTYPE>(scores, weights);

            for (int step = 1; step < steps; step++) {
                const uint32_t previous = use + step - 1;
                shared.key_ring.await_full(use + step);
                if (take_turns) await_other();
                start_scoring(scores, use + step);
                shared.value_ring.await_full(previous);
                rescale(sums, fading);
                start_summing(sums, weights, shared.values[previous % S::STAGES]);
                if (take_turns) signal_other();
                await_products<1>();
                pin(scores);
                release_scored(step, steps);
                fading = softmax.weigh(scores, first_key + step * S::KEYS);
                /* This wait has long been met. Its loop stops ptxas from moving the next one above the softmax. */
                pin(scores);
                shared.value_ring.await_full(previous);
                await_sums(sums, weights);
                shared.value_ring.release(previous);
                pack_weights<DTYPE>(scores, weights);
            }

            const uint32_t last = use + steps - 1;
            shared.value_ring.await_full(last);
            rescale(sums, fading);
            start_summing(sums, weights, shared.values[last % S::STAGES]);
            await_sums(sums, weights);
            shared.value_ring.release(last);
        }
        softmax.template store_results<DTYPE>(sums, 0);
    }

    /* A warpgroup without rows, as in decoding, only keeps the rings turning. */
    DEVICE void stand_by(const work_item &item) const {
        if (item.steps == 0) return;
        shared.query_ring.await_full(query_use);
        __syncwarp();
        shared.query_ring.release(query_use);
        for (uint32_t stage = use; stage != use + item.steps; stage++) {
            shared.key_ring.await_full(stage);
            __syncwarp();
            shared.key_ring.release(stage);
            shared.value_ring.await_full(stage);
            __syncwarp();
            shared.value_ring.release(stage);
        }
    }

    DEVICE void sum_latents(sum_array &sums, weight_array &weights, row_pair fading, uint32_t stage) const {
        rescale(sums, fading);
        start_summing(sums, weights, shared.keys[stage % S::STAGES][group * S::VALUE_PANELS]);
        await_sums(sums, weights);
        shared.key_ring.release(stage);
    }

    DEVICE void hand_over(int step, const weight_array &words, row_pair pair) const {
        const int thread = threadIdx.x % WARPGROUP;
        shared.handover_ring.await_empty(handover_use + step);
#pragma unroll
        for (int i = 0; i < S::KEYS / 16; i++)
            shared.values.weights[i][thread] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
        shared.values.fading[thread] = {pair.values[0], pair.values[1]};
        __syncwarp();
        shared.handover_ring.publish(handover_use + step);
    }

    DEVICE row_pair take_over(int step, weight_array &words) const {
        const int thread = threadIdx.x % WARPGROUP;
        shared.handover_ring.await_full(handover_use + step);
#pragma unroll
        for (int i = 0; i < S::KEYS / 16; i++) {
            const uint4 four = shared.values.weights[i][thread];
            words[4 * i] = four.x, words[4 * i + 1] = four.y, words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
        }
        const float2 pair = shared.values.fading[thread];
        __syncwarp();
        shared.handover_ring.release(handover_use + step);
        return {{pair.x, pair.y}};
    }

    /* MLA's 512 sums a row do not fit one warpgroup's registers. The first computes the weights for both. */
    DEVICE void lead(const work_item &item) const {
        softmax_type softmax(p, item, warp_row());
        sum_array sums = {};
        const int steps = item.steps, first_key = item.first_key;
        if (steps > 0) shared.query_ring.await_full(query_use);
        for (int step = 0; step < steps; step++) {
            score_array scores;
            weight_array weights;
            shared.key_ring.await_full(use + step);
            start_scoring(scores, use + step);
            await_products<0>();
            pin(scores);
            release_scored(step, steps);
            const row_pair fading = softmax.weigh(scores, first_key + step * S::KEYS);
            pack_weights<DTYPE>(scores, weights);
            hand_over(step, weights, fading);
            sum_latents(sums, weights, fading, use + step);
        }
        hand_over(steps, {__float_as_uint(softmax.total.values[0]), __float_as_uint(softmax.total.values[1])},
                  softmax.largest);
        softmax.template store_results<DTYPE>(sums, 0);
    }

    DEVICE void follow(const work_item &item) const {
        sum_array sums = {};
        weight_array weights;
        for (int step = 0; step < item.steps; step++) {
            const row_pair fading = take_over(step, weights);
            shared.key_ring.await_full(use + step);
            sum_latents(sums, weights, fading, use + step);
        }
        softmax_type softmax(p, item, warp_row());
        softmax.largest = take_over(item.steps, weights);
        softmax.total = {{__uint_as_float(weights[0]), __uint_as_float(weights[1])}};
        softmax.template store_results<DTYPE>(sums, COLUMNS);
    }
};
