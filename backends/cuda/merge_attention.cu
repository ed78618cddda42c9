#include "operators.cuh"

namespace {

__global__ void merge_attention_kernel(const __grid_constant__ iop_merge_attention_args a) {
    int64_t token = thread_index();
    const int64_t length = a.out.shape[2], first = take_digit(token, ceil_div(length, RUN)) * RUN;
    const int64_t head = take_digit(token, a.out.shape[1]), parts = a.outs.shape[0];
    if (token >= a.out.shape[0]) return;
    const auto lse_of = [&](int64_t part) { return *(const float *)at(a.lses, part, token, head).address; };

    float largest = -INFINITY, total = 0;
    for (int64_t part = 0; part < parts; part++)
        largest = fmaxf(largest, lse_of(part));
    const float shift = isfinite(largest) ? largest : 0;
    run sum = {};
    for (int64_t part = 0; part < parts; part++) {
        if (lse_of(part) == -INFINITY) continue;
        const float share = expf(lse_of(part) - shift);
        total += share;
        sum = sum + load_run(at(a.outs, part, token, head) + first, length - first) * share;
    }
    store_run(at(a.out, token, head) + first, total == 0 ? sum : sum * (1 / total), length - first);
    if (first == 0 && present(a.lse)) store(at(a.lse, token, head), shift + logf(total));
}

} // namespace

void merge_attention(job &j, const iop_merge_attention_args &a) {
    if (j.is_query) return;
    j.launch(merge_attention_kernel, grid_of_runs(a.out.shape[0] * a.out.shape[1], a.out.shape[2]), a);
}
