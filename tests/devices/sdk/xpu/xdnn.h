#pragma once

#include <cstdint>
#include <vector>

struct float16 {
    explicit float16(float);
};
struct bfloat16 {
    explicit bfloat16(float);
};
struct tfloat32;

namespace baidu::xpu::api {

using Shape = const std::vector<int64_t> &;

struct Context {
    void set_stream(void *);
};
struct Activation_t {
    enum Kind { LINEAR };
    Activation_t(Kind);
};
template <typename T>
struct VectorParam {
    const T *cpu;
    int64_t len;
    T *xpu;
};

Context *create_context();
void destroy_context(Context *);

template <typename T>
int as_strided(Context *, const T *, T *, Shape, Shape, const int64_t &);
template <typename T>
int as_strided_view_update(Context *, const T *, T *, Shape, Shape, const int64_t &);
template <typename X, typename Y>
int cast(Context *, const X *, Y *, int64_t);
template <typename T>
int constant(Context *, T *, int64_t, T);
template <typename T>
int select(Context *, const bool *, const T *, const T *, T *, Shape, Shape);
template <typename T, typename I>
int paddle_gather(Context *, const T *, const I *, T *, Shape, int64_t, int64_t);
template <typename T>
int clip(Context *, const T *, T *, int64_t, T, T);
template <typename T>
int not_equal(Context *, const T *, const T *, bool *, int64_t);
template <typename T>
int range(Context *, T *, T, T, int64_t);
template <typename X, typename Y>
int argmax(Context *, const X *, Y *, Shape, int64_t);
template <typename T>
int reduce_any(Context *, const T *, T *, Shape, Shape);
template <typename T>
int add(Context *, const T *, const T *, T *, int64_t);

template <typename X, typename W, typename Y, typename Sum>
int fc_fusion(Context *, const X *, const W *, Y *, int64_t, int64_t, int64_t, bool, bool, const float *, const float *,
              float *, int64_t, int64_t, int64_t, float, float, const float *, const Activation_t &);

template <typename T, typename A>
int rotary_embedding_everytwo(Context *, const T *, const T *, const A *, const A *, T *, T *, Shape, Shape, int64_t,
                              float);

} // namespace baidu::xpu::api
