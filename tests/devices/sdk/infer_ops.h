#pragma once

#include <xpu/xdnn.h>

namespace infer_ops {

template <typename T, typename I>
int reshape_and_cache(baidu::xpu::api::Context *, const T *, const T *, T *, T *, I *, int64_t, int64_t, int64_t,
                      int64_t, int64_t, int64_t);

} // namespace infer_ops
