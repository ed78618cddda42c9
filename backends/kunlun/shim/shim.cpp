// The C face of xpu.h on Kunlun's SDK: each function picks a template's types and calls it. It has been compiled only
// against declarations taken from public sources, and never linked or run.
#include <flash_api.h>
#include <infer_ops.h>
#include <xpu/runtime.h>
#include <xpu/xdnn.h>

#include <cmath>
#include <map>
#include <mutex>
#include <new>
#include <type_traits>
#include <vector>

#include "inferop/device.h"
#include "kunlun/xpu.h"

XPU_SHIM_FUNCTIONS(XPU_DECLARE)

static_assert(static_cast<int>(XPU_MEM_MAIN) == IOP_XPU_MAIN_MEMORY, "the adapter passes this value to xpu_malloc");

namespace api = baidu::xpu::api;
namespace xfa = baidu::xpu::xfa;

namespace {

// A context holds its stream and scratch memory, so each stream gets one, used by one thread at a time.
std::mutex contexts_lock;
std::map<void *, api::Context *> contexts;

template <typename Call>
int on_stream(void *stream, Call call) noexcept {
    try {
        const std::lock_guard<std::mutex> held(contexts_lock);
        api::Context *&context = contexts[stream];
        if (!context) context = api::create_context();
        if (!context) return IOP_XPU_NO_MEMORY;
        context->set_stream(stream);
        return call(context);
    } catch (const std::bad_alloc &) {
        return IOP_XPU_NO_MEMORY;
    } catch (...) {
        return IOP_XPU_KERNEL_FAULT;
    }
}

template <typename T>
constexpr int32_t dtype_of = IOP_XPU_BOOL;
template <>
constexpr int32_t dtype_of<float> = IOP_F32;
template <>
constexpr int32_t dtype_of<float16> = IOP_F16;
template <>
constexpr int32_t dtype_of<bfloat16> = IOP_BF16;
template <>
constexpr int32_t dtype_of<int> = IOP_I32;
template <>
constexpr int32_t dtype_of<int64_t> = IOP_I64;

// Calls call(context, data), with the data of `tensor` as the one of Types that it has.
template <typename... Types, typename Call>
int typed(void *stream, const iop_tensor *tensor, Call call) {
    return on_stream(stream, [&](api::Context *context) {
        int code = IOP_XPU_UNSUPPORTED;
        (void)((tensor->dtype == dtype_of<Types> && (code = call(context, static_cast<Types *>(tensor->data)), true)) ||
               ...);
        return code;
    });
}

template <typename Call>
int with_numbers(void *stream, const iop_tensor *tensor, Call call) {
    return typed<float, float16, bfloat16, int, int64_t>(stream, tensor, call);
}

template <typename T>
T *like(T *, const iop_tensor *tensor) {
    return static_cast<T *>(tensor->data);
}

template <typename T>
T *as(const iop_tensor *tensor) {
    return static_cast<T *>(tensor->data);
}

template <typename Pointer>
using pointee = std::remove_pointer_t<Pointer>;

std::vector<int64_t> shape(const iop_tensor *tensor) {
    return {tensor->shape, tensor->shape + tensor->rank};
}

std::vector<int64_t> strides(const iop_tensor *tensor) {
    std::vector<int64_t> steps(tensor->strides, tensor->strides + tensor->rank);
    for (int64_t &step : steps)
        step = step < 0 ? 0 : step; // only an axis of size 1 can have less
    return steps;
}

int64_t count(const iop_tensor *tensor) {
    int64_t total = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        total *= tensor->shape[axis];
    return total;
}

api::VectorParam<int> both_sides(const iop_xpu_lengths &lengths) {
    return {lengths.host, lengths.count, lengths.device};
}

} // namespace

int iop_xpu_shim_version(int *version) {
    *version = IOP_XPU_SHIM_VERSION;
    return 0;
}

int iop_xpu_forget_stream(void *stream) {
    return on_stream(stream, [&](api::Context *context) {
        contexts.erase(stream);
        context->set_stream(nullptr);
        api::destroy_context(context);
        return 0;
    });
}

int iop_xpu_copy(void *stream, void *to, const void *from, uint64_t bytes, int32_t kind) {
    const XPUMemcpyKind sides = kind == IOP_COPY_TO_DEVICE ? XPU_HOST_TO_DEVICE
                                : kind == IOP_COPY_TO_HOST ? XPU_DEVICE_TO_HOST
                                                           : XPU_DEVICE_TO_DEVICE;
    return xpu_memcpy_async(to, from, bytes, sides, stream);
}

int iop_xpu_read_view(void *stream, const iop_tensor *dense, const iop_tensor *view) {
    return typed<float, float16, bfloat16, int, int64_t, bool>(stream, dense, [&](api::Context *context, auto *to) {
        return api::as_strided(context, like(to, view), to, shape(view), strides(view), 0);
    });
}

int iop_xpu_write_view(void *stream, const iop_tensor *view, const iop_tensor *dense) {
    return with_numbers(stream, view, [&](api::Context *context, auto *to) {
        return api::as_strided_view_update(context, like(to, dense), to, shape(view), strides(view), 0);
    });
}

int iop_xpu_cast(void *stream, const iop_tensor *to, const iop_tensor *from) {
    const int64_t length = count(to);
    if (to->dtype == IOP_F32)
        return typed<float16, bfloat16>(stream, from, [&](api::Context *context, auto *narrow) {
            return api::cast(context, narrow, as<float>(to), length);
        });
    if (from->dtype == IOP_F32)
        return typed<float16, bfloat16>(stream, to, [&](api::Context *context, auto *narrow) {
            return api::cast(context, as<float>(from), narrow, length);
        });
    return on_stream(stream, [&](api::Context *context) {
        return to->dtype == IOP_I32 ? api::cast(context, as<int64_t>(from), as<int>(to), length)
                                    : api::cast(context, as<int>(from), as<int64_t>(to), length);
    });
}

int iop_xpu_fill(void *stream, const iop_tensor *x, double value) {
    return with_numbers(stream, x, [&](api::Context *context, auto *data) {
        return api::constant(context, data, count(x), static_cast<pointee<decltype(data)>>(static_cast<float>(value)));
    });
}

int iop_xpu_select(void *stream, const iop_tensor *out, const iop_tensor *mask, const iop_tensor *if_set,
                   const iop_tensor *otherwise) {
    return with_numbers(stream, out, [&](api::Context *context, auto *to) {
        const std::vector<int64_t> flat = {count(out)};
        return api::select(context, as<bool>(mask), like(to, if_set), like(to, otherwise), to, flat, flat);
    });
}

int iop_xpu_gather(void *stream, const iop_tensor *out, const iop_tensor *table, const iop_tensor *rows) {
    return with_numbers(stream, out, [&](api::Context *context, auto *to) {
        const auto by = [&](auto *indices) {
            return api::paddle_gather(context, like(to, table), indices, to, shape(table), count(rows), 0);
        };
        return rows->dtype == IOP_I32 ? by(as<int>(rows)) : by(as<int64_t>(rows));
    });
}

int iop_xpu_clamp(void *stream, const iop_tensor *out, const iop_tensor *x, int64_t low, int64_t high) {
    return typed<int, int64_t>(stream, out, [&](api::Context *context, auto *to) {
        using T = pointee<decltype(to)>;
        return api::clip(context, like(to, x), to, count(x), static_cast<T>(low), static_cast<T>(high));
    });
}

int iop_xpu_differ(void *stream, const iop_tensor *mask, const iop_tensor *a, const iop_tensor *b) {
    return typed<int, int64_t>(stream, a, [&](api::Context *context, auto *first) {
        return api::not_equal(context, first, like(first, b), as<bool>(mask), count(a));
    });
}

int iop_xpu_count_up(void *stream, const iop_tensor *out) {
    return on_stream(stream, [&](api::Context *context) {
        return api::range<int64_t>(context, as<int64_t>(out), 0, 1, count(out));
    });
}

int iop_xpu_arg_max(void *stream, const iop_tensor *one, const iop_tensor *x) {
    return on_stream(
        stream, [&](api::Context *context) { return api::argmax(context, as<int>(x), as<int64_t>(one), shape(x), 0); });
}

int iop_xpu_any(void *stream, const iop_tensor *one, const iop_tensor *mask) {
    return on_stream(stream, [&](api::Context *context) {
        return api::reduce_any(context, as<bool>(mask), as<bool>(one), shape(mask), {0});
    });
}

int iop_xpu_add(void *stream, const iop_tensor *out, const iop_tensor *a, const iop_tensor *b) {
    return typed<float, int64_t>(stream, out, [&](api::Context *context, auto *to) {
        return api::add(context, like(to, a), like(to, b), to, count(out));
    });
}

int iop_xpu_multiply(void *stream, const iop_tensor *out, const iop_tensor *x, const iop_tensor *weight) {
    const int64_t m = x->shape[0], n = weight->shape[0], k = x->shape[1];
    return on_stream(stream, [&](api::Context *context) {
        return api::fc_fusion<float, float, float, float>(context, as<float>(x), as<float>(weight), as<float>(out), m,
                                                          n, k, false, true, nullptr, nullptr, nullptr, k, k, n, 1.0f,
                                                          0.0f, nullptr, api::Activation_t::LINEAR);
    });
}

int iop_xpu_rotate(void *stream, const iop_tensor *out, const iop_tensor *x, const iop_tensor *cos,
                   const iop_tensor *sin) {
    const int64_t tokens = x->shape[0], heads = x->shape[1], size = x->shape[2];
    return typed<float, float16, bfloat16>(stream, out, [&](api::Context *context, auto *to) {
        using T = pointee<decltype(to)>;
        const float unused_base = 10000; // of the angles that it would compute if it were given none
        return api::rotary_embedding_everytwo<T, T>(context, like(to, x), nullptr, like(to, sin), like(to, cos), to,
                                                    nullptr, {1, tokens, heads, size}, {1, tokens, 1, size}, -1,
                                                    unused_base);
    });
}

int iop_xpu_write_cache(void *stream, const iop_tensor *k, const iop_tensor *v, const iop_tensor *slots,
                        const iop_tensor *k_cache, const iop_tensor *v_cache) {
    return typed<float16, bfloat16>(stream, k, [&](api::Context *context, auto *keys) {
        return infer_ops::reshape_and_cache<pointee<decltype(keys)>, int>(
            context, keys, like(keys, v), like(keys, k_cache), like(keys, v_cache), as<int>(slots), k->shape[0],
            k_cache->shape[0], k->shape[1], k->shape[2], v->shape[2], k_cache->shape[2]);
    });
}

int iop_xpu_prefill(void *stream, const iop_xpu_attention *a) {
    const int64_t tokens_then_heads = 0x10, running_totals = 0x10, size = a->q.shape[2];
    const bool paged = a->block_table.dtype != IOP_DTYPE_NONE;
    return typed<float16, bfloat16>(stream, &a->q, [&](api::Context *context, auto *q) {
        using T = pointee<decltype(q)>;
        using Sum = std::conditional_t<std::is_same_v<T, float16>, float16, float>;
        const T *k = like(q, &a->k), *v = like(q, &a->v);
        return xfa::flash_attention_context_vllm<T, T, T, Sum, T, Sum, Sum, float, int, 0>(
            context, q, paged ? nullptr : k, paged ? nullptr : v, nullptr, like(q, &a->out), a->kv_lens.count,
            a->most_queries, a->most_keys, a->q.shape[1], size, a->k.shape[1], nullptr, both_sides(a->q_starts),
            both_sides(a->kv_starts), {}, {}, a->causal != 0, false, tokens_then_heads, running_totals, nullptr,
            nullptr, nullptr, nullptr, -1, paged ? k : nullptr, paged ? v : nullptr, nullptr, nullptr,
            paged ? a->k.shape[2] : -1, paged ? a->block_table.shape[1] : -1, paged ? a->most_queries : -1,
            as<int>(&a->block_table), a->scale * std::sqrt(static_cast<float>(size)), -1, -1, nullptr, false);
    });
}

int iop_xpu_decode(void *stream, const iop_xpu_attention *a) {
    return typed<float16, bfloat16>(stream, &a->q, [&](api::Context *context, auto *q) {
        using T = pointee<decltype(q)>;
        using Local = std::conditional_t<std::is_same_v<T, float16>, float16, float>;
        using Sum = std::conditional_t<std::is_same_v<T, float16>, float16, tfloat32>;
        return xfa::paged_attention_xft<T, T, T, Local, Sum, Sum, float, int, false, 0>(
            context, like(q, &a->out), q, nullptr, nullptr, like(q, &a->k), like(q, &a->v), a->k.shape[1], a->scale,
            as<int>(&a->block_table), both_sides(a->kv_lens), {}, a->k.shape[2], a->most_keys, nullptr,
            a->kv_lens.count, a->q.shape[1], a->q.shape[2], a->block_table.shape[1], nullptr, nullptr, nullptr, nullptr,
            nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, -1);
    });
}
