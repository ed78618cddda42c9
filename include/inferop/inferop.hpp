/* An optional C++11 layer over the C API: handles release themselves, and statuses become exceptions.
 *
 * Whatever a context makes keeps that context alive, so objects can be destroyed in any order. Each converts to its C
 * handle, and check() wraps any function that is not here. */
#ifndef INFEROP_INFEROP_HPP
#define INFEROP_INFEROP_HPP

#include <memory>
#include <stdexcept>
#include <utility>

#include "inferop.h"

namespace inferop {

/* what() is the line that iop_last_error() gave. */
class error : public std::runtime_error {
  public:
    error(iop_status status, const char *message) : std::runtime_error(message), status_(status) {}
    iop_status status() const noexcept {
        return status_;
    }

  private:
    iop_status status_;
};

/* Throws an `error` unless the status is IOP_OK. */
inline void check(iop_status status) {
    if (status != IOP_OK) throw error(status, iop_last_error());
}

/* A zeroed struct of the C API, with its struct_size set. */
template <class Struct>
Struct sized() noexcept {
    Struct made = Struct();
    made.struct_size = sizeof made;
    return made;
}

namespace detail {

#define IOP_HPP_OPERATOR(name)                                                                                         \
    inline iop_status run(iop_context *ctx, const iop_##name##_args &args, const iop_exec *exec) {                     \
        return iop_##name(ctx, &args, exec);                                                                           \
    }                                                                                                                  \
    inline iop_status query(iop_context *ctx, const iop_##name##_args &args, const iop_exec *exec,                     \
                            iop_op_info *info) {                                                                       \
        return iop_##name##_query(ctx, &args, exec, info);                                                             \
    }

IOP_HPP_OPERATOR(attention)
IOP_HPP_OPERATOR(cache_copy)
IOP_HPP_OPERATOR(cache_gather)
IOP_HPP_OPERATOR(gated_activation)
IOP_HPP_OPERATOR(gather_rows)
IOP_HPP_OPERATOR(kv_write)
IOP_HPP_OPERATOR(linear)
IOP_HPP_OPERATOR(merge_attention)
IOP_HPP_OPERATOR(mla_attention)
IOP_HPP_OPERATOR(mla_preprocess)
IOP_HPP_OPERATOR(moe_experts)
IOP_HPP_OPERATOR(moe_route)
IOP_HPP_OPERATOR(norm_rope_cache)
IOP_HPP_OPERATOR(rms_norm)
IOP_HPP_OPERATOR(rope)
IOP_HPP_OPERATOR(scale_add)

#undef IOP_HPP_OPERATOR

#define IOP_HPP_COLLECTIVE(name)                                                                                       \
    inline iop_status run(iop_comm *comm, const iop_comm_##name##_args &args, const iop_exec *exec) {                  \
        return iop_comm_##name(comm, &args, exec);                                                                     \
    }

IOP_HPP_COLLECTIVE(all_gather)
IOP_HPP_COLLECTIVE(all_reduce)
IOP_HPP_COLLECTIVE(all_reduce_rms_norm)
IOP_HPP_COLLECTIVE(all_to_all)
IOP_HPP_COLLECTIVE(broadcast)
IOP_HPP_COLLECTIVE(merge_attention)
IOP_HPP_COLLECTIVE(receive)
IOP_HPP_COLLECTIVE(reduce_scatter)
IOP_HPP_COLLECTIVE(send)

#undef IOP_HPP_COLLECTIVE

inline void release_comm(iop_context *, iop_comm **comm) {
    iop_comm_destroy(*comm);
}

} // namespace detail

/* Copies share one iop_context. */
class context {
  public:
    explicit context(const iop_context_options &options = sized<iop_context_options>()) {
        iop_context *made = nullptr;
        check(iop_context_create(&options, &made));
        handle_.reset(made, iop_context_destroy);
    }

    operator iop_context *() const noexcept {
        return handle_.get();
    }

    iop_context_info info() const {
        iop_context_info found = sized<iop_context_info>();
        check(iop_context_get_info(*this, &found));
        return found;
    }

    /* Runs the operator whose arguments these are. */
    template <class Args>
    void run(const Args &args, const iop_exec *exec = nullptr) const {
        check(detail::run(*this, args, exec));
    }

    template <class Args>
    iop_op_info query(const Args &args, const iop_exec *exec = nullptr) const {
        iop_op_info found = sized<iop_op_info>();
        check(detail::query(*this, args, exec, &found));
        return found;
    }

    void synchronize(void *stream = nullptr) const {
        check(iop_stream_synchronize(*this, stream));
    }

  private:
    std::shared_ptr<iop_context> handle_;
};

namespace detail {

/* Owns a C handle, which is zero once it has been moved from. Every release function accepts a zeroed one. */
template <class Handle, void (*release)(iop_context *, Handle *)>
class owner {
  public:
    owner(owner &&other) noexcept : ctx_(other.ctx_), handle_(other.handle_) {
        other.handle_ = Handle();
    }

    owner &operator=(owner &&other) noexcept {
        std::swap(ctx_, other.ctx_);
        std::swap(handle_, other.handle_);
        return *this;
    }

    const Handle &get() const noexcept {
        return handle_;
    }

    operator const Handle &() const noexcept {
        return handle_;
    }

  protected:
    explicit owner(const context &ctx) noexcept : ctx_(ctx), handle_() {}
    ~owner() {
        release(ctx_, &handle_);
    }

    context ctx_;
    Handle handle_;
};

template <class Pointer, void (*destroy)(iop_context *, Pointer)>
void release_pointer(iop_context *ctx, Pointer *handle) {
    destroy(ctx, *handle);
}

template <class Pointer, void (*destroy)(iop_context *, Pointer)>
using pointer_owner = owner<Pointer, release_pointer<Pointer, destroy>>;

} // namespace detail

/* Memory on the context's device. */
class buffer : public detail::pointer_owner<void *, iop_device_free> {
  public:
    buffer(const context &ctx, size_t bytes) : owner(ctx) {
        check(iop_device_alloc(ctx, bytes, &handle_));
    }
};

/* Host memory that the device copies to and from fastest. */
class pinned_buffer : public detail::pointer_owner<void *, iop_pinned_free> {
  public:
    pinned_buffer(const context &ctx, size_t bytes) : owner(ctx) {
        check(iop_pinned_alloc(ctx, bytes, &handle_));
    }
};

class stream : public detail::pointer_owner<void *, iop_stream_destroy> {
  public:
    explicit stream(const context &ctx) : owner(ctx) {
        check(iop_stream_create(ctx, &handle_));
    }
};

class event : public detail::pointer_owner<void *, iop_event_destroy> {
  public:
    explicit event(const context &ctx) : owner(ctx) {
        check(iop_event_create(ctx, &handle_));
    }
};

/* A handle from iop_pack. Assign it to an operator's weight field. */
class weight : public detail::owner<iop_tensor, iop_weight_release> {
  public:
    weight(const context &ctx, const iop_pack_args &args, const iop_exec *exec = nullptr) : owner(ctx) {
        check(iop_pack(ctx, &args, exec, &handle_));
    }
};

class rope_table : public detail::owner<iop_rope_table, iop_rope_table_release> {
  public:
    rope_table(const context &ctx, const iop_rope_config &config) : owner(ctx) {
        handle_.struct_size = sizeof handle_;
        check(iop_rope_table_create(ctx, &config, &handle_));
    }

    const iop_rope_table *operator->() const noexcept {
        return &handle_;
    }
};

class graph : public detail::pointer_owner<iop_graph *, iop_graph_destroy> {
  public:
    /* Captures what `calls()` issues on the stream. If that throws, the capture is ended and dropped. */
    template <class Calls>
    graph(const context &ctx, Calls &&calls, void *on_stream = nullptr) : owner(ctx) {
        check(iop_graph_begin(ctx, on_stream));
        try {
            calls();
        } catch (...) {
            iop_graph_end(ctx, on_stream, &handle_);
            throw;
        }
        check(iop_graph_end(ctx, on_stream, &handle_));
    }

    void launch(void *on_stream = nullptr) const {
        check(iop_graph_launch(ctx_, handle_, on_stream));
    }
};

class communicator : public detail::owner<iop_comm *, detail::release_comm> {
  public:
    communicator(const context &ctx, const iop_comm_options &options) : owner(ctx) {
        check(iop_comm_create(ctx, &options, &handle_));
    }

    /* With a negative color, the result holds NULL. */
    communicator split(int32_t color, int32_t key = 0) const {
        communicator part(ctx_);
        check(iop_comm_split(handle_, color, key, &part.handle_));
        return part;
    }

    iop_comm_info info() const {
        iop_comm_info found = sized<iop_comm_info>();
        check(iop_comm_get_info(handle_, &found));
        return found;
    }

    /* Runs the collective whose arguments these are. */
    template <class Args>
    void run(const Args &args, const iop_exec *exec = nullptr) const {
        check(detail::run(handle_, args, exec));
    }

    void barrier() const {
        check(iop_comm_barrier(handle_));
    }

  private:
    explicit communicator(const context &ctx) noexcept : owner(ctx) {}
};

} // namespace inferop

#endif
