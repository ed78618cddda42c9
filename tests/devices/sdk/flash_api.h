#pragma once

#include <xpu/xdnn.h>

namespace baidu::xpu::xfa {

template <typename I>
using Lengths = const api::VectorParam<I> &;
using Max = const float *;

template <typename Q, typename K, typename V, typename Bias, typename O, typename, typename, typename E, typename I,
          int64_t>
int flash_attention_context_vllm(api::Context *, const Q *, const K *, const V *, const Bias *, O *, int64_t, int64_t,
                                 int64_t, int64_t, int64_t, int64_t, const float *, Lengths<I>, Lengths<I>, api::Shape,
                                 api::Shape, bool, bool, int64_t, int64_t, Max, Max, Max, float *, int64_t, const K *,
                                 const V *, Max, Max, int64_t, int64_t, int64_t, const I *, float, int64_t, int64_t,
                                 E *, bool);

template <typename T, typename C, typename O, typename, typename, typename, typename, typename I, bool, int>
int paged_attention_xft(api::Context *, O *, const T *, const T *, const T *, const C *, const C *, int64_t, float,
                        const I *, Lengths<I>, Lengths<I>, int64_t, int64_t, const float *, int64_t, int64_t, int64_t,
                        int64_t, const O *, const O *, Max, Max, Max, const T *, const T *, const T *, const T *,
                        float *, int64_t);

} // namespace baidu::xpu::xfa
