/* inferop.hpp, on a backend that counts what is alive. */
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <vector>

#include "inferop/backend.h"
#include "inferop/inferop.hpp"

#include <csetjmp>
#include <cstdarg>
extern "C" {
#include <cmocka.h>
}

static_assert(!std::is_copy_constructible<inferop::weight>::value, "two owners would release one handle");
static_assert(std::is_nothrow_move_constructible<inferop::weight>::value, "a vector must be able to move them");

namespace {

int contexts, objects;

iop_status allocate(void *, size_t bytes, void **memory) {
    *memory = std::malloc(bytes);
    objects++;
    return IOP_OK;
}

iop_status create_object(void *state, void **object) {
    return allocate(state, 1, object);
}

void release(void *, void *object) {
    assert_int_equal(contexts, 1);
    std::free(object);
    objects--;
}

const iop_backend *counting_backend(const iop_host *) {
    static auto device = inferop::sized<iop_backend_device>();
    device.alloc = allocate;
    device.stream_create = device.event_create = create_object;
    device.free = device.stream_destroy = device.event_destroy = release;
    device.copy = [](void *, void *to, const void *from, size_t bytes, int32_t, void *) {
        std::memcpy(to, from, bytes);
        return IOP_OK;
    };
    device.synchronize = [](void *, void *) { return IOP_OK; };
    device.event_record = device.stream_wait_event = [](void *, void *, void *) { return IOP_OK; };
    device.event_elapsed = [](void *, void *, void *, double *) { return IOP_ERR_UNSUPPORTED; };

    static auto backend = inferop::sized<iop_backend>();
    backend.abi = IOP_BACKEND_ABI;
    backend.name = "counting";
    backend.create = [](const iop_host *, const iop_context_options *, iop_backend_instance *) {
        contexts++;
        return IOP_OK;
    };
    backend.destroy = [](void *) { contexts--; };
    backend.device = &device;
    backend.device_kind = IOP_DEVICE_OTHER;
    return &backend;
}

inferop::context context_of(const char *backend) {
    auto options = inferop::sized<iop_context_options>();
    options.backend = backend;
    return inferop::context(options);
}

inferop::weight pack(const inferop::context &ctx, const std::vector<float> &row) {
    auto part = inferop::sized<iop_weight_part>();
    part.weight = iop_tensor_2d(row.data(), IOP_F32, 1, static_cast<int64_t>(row.size()));
    auto args = inferop::sized<iop_pack_args>();
    args.parts = &part;
    args.part_count = 1;
    return inferop::weight(ctx, args);
}

template <class Action>
void expect_error(iop_status status, const char *words, Action action) {
    bool thrown = false;
    try {
        action();
    } catch (const inferop::error &error) {
        thrown = error.status() == status && std::strstr(error.what(), words);
    }
    assert_true(thrown);
}

void everything_is_released_once_and_before_its_context(void **) {
    inferop::check(iop_backend_register(counting_backend));
    std::vector<inferop::weight> weights;
    {
        const inferop::context ctx = context_of("counting");
        const int own = objects;
        auto config = inferop::sized<iop_rope_config>();
        config.json = "{\"rope_theta\": 10000}";
        config.head_size = config.max_positions = 4;
        const inferop::rope_table table(ctx, config);
        assert_int_equal(table->cos_sin_table.shape[1], 4);
        const inferop::stream stream(ctx);
        const inferop::event event(ctx);
        inferop::buffer buffer(ctx, 16);
        buffer = inferop::buffer(ctx, 32);
        for (int i = 0; i < 5; i++)
            weights.push_back(pack(ctx, {1, 2}));
        ctx.synchronize(stream);
        assert_int_equal(objects - own, 9);
    }
    assert_int_equal(contexts, 1);
    weights.clear();
    assert_int_equal(contexts, 0);
    assert_int_equal(objects, 0);
}

void statuses_become_exceptions(void **) {
    expect_error(IOP_ERR_NOT_FOUND, "abacus", [] { context_of("abacus"); });
    const inferop::context ctx;
    expect_error(IOP_ERR_INVALID, "rms_norm: x is absent", [&] { ctx.run(inferop::sized<iop_rms_norm_args>()); });
    expect_error(IOP_ERR_INVALID, "rope: q is absent", [&] { ctx.query(inferop::sized<iop_rope_args>()); });
    expect_error(IOP_ERR_INVALID, "pack: ", [&] { pack(ctx, {}); });
}

void a_graph_replays_and_a_failed_capture_ends(void **) {
    const inferop::context ctx;
    const inferop::weight weight = pack(ctx, {1, 2});
    float x[] = {3, 4}, out = 0;
    auto args = inferop::sized<iop_linear_args>();
    args.x = iop_tensor_2d(x, IOP_F32, 1, 2);
    args.weight = weight;
    expect_error(IOP_ERR_INVALID, "out is absent", [&] { inferop::graph(ctx, [&] { ctx.run(args); }); });

    args.out = iop_tensor_2d(&out, IOP_F32, 1, 1);
    const inferop::graph graph(ctx, [&] { ctx.run(args); });
    assert_true(out == 0);
    graph.launch();
    assert_true(out == 11);
    assert_non_null(std::strstr(ctx.query(args).kernel, ctx.info().isa));
}

void a_communicator_outlives_its_parent_and_context(void **) {
    char name[IOP_COMM_NAME_SIZE];
    inferop::check(iop_comm_unique_name(name));
    auto options = inferop::sized<iop_comm_options>();
    options.name = name;
    options.ranks = 1;
    const inferop::communicator comm = inferop::communicator(inferop::context(), options).split(0);
    assert_int_equal(comm.info().ranks, 1);
    assert_null(comm.split(-1).get());

    const inferop::pinned_buffer out(inferop::context(), sizeof(float));
    const float x = 5;
    auto args = inferop::sized<iop_comm_all_reduce_args>();
    args.x = iop_tensor_1d(&x, IOP_F32, 1);
    expect_error(IOP_ERR_INVALID, "out", [&] { comm.run(args); });
    args.out = iop_tensor_1d(out, IOP_F32, 1);
    comm.run(args);
    comm.barrier();
    assert_true(*static_cast<float *>(out.get()) == 5);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {cmocka_unit_test(everything_is_released_once_and_before_its_context),
                                cmocka_unit_test(statuses_become_exceptions),
                                cmocka_unit_test(a_graph_replays_and_a_failed_capture_ends),
                                cmocka_unit_test(a_communicator_outlives_its_parent_and_context)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
