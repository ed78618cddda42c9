/* The library as a guest: many callers, small stacks, and the state of the process that it must leave alone. It uses
 * pools of its own rather than OpenMP's, which ThreadSanitizer cannot follow. */
#include <fenv.h>
#include <sched.h>
#include <signal.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/pool.h"
#include "support/random_calls.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { CALLERS = 16, SMALL_STACK = 128 << 10 };

/* cmocka cannot fail from another thread, so a caller only runs. */
typedef struct caller {
    pthread_t thread;
    iop_context *ctx;
    test_pool pool;
    test_call call;
    iop_status status;
    bool in_graph;
} caller;

static void *run_caller(void *self) {
    caller *c = self;
    iop_exec exec = {.struct_size = sizeof exec, .pool = &c->pool.pool};
    iop_graph *graph = NULL;
    if (c->in_graph && iop_stream_create(c->ctx, &exec.stream) == IOP_OK) iop_graph_begin(c->ctx, exec.stream);
    c->status = iop_operator_run(c->ctx, c->call.op, &c->call.args, &exec);
    if (c->in_graph && c->status == IOP_OK) c->status = iop_graph_end(c->ctx, exec.stream, &graph);
    if (graph) c->status = iop_graph_launch(c->ctx, graph, exec.stream);
    iop_graph_destroy(c->ctx, graph);
    iop_stream_destroy(c->ctx, exec.stream);
    return NULL;
}

static void start_thread(pthread_t *thread, void *(*run)(void *), void *argument, size_t stack) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack) assert_int_equal(pthread_attr_setstacksize(&attributes, stack), 0);
    assert_int_equal(pthread_create(thread, &attributes, run, argument), 0);
    pthread_attr_destroy(&attributes);
}

/* Waits for the caller, and compares its bits with those of a call made alone. */
static void finish_caller(caller *c, test_call *call) {
    pthread_join(c->thread, NULL);
    EXPECT_OK(c->status);
    test_call want;
    call->weights = WEIGHTS_STORED;
    pool_stop(&c->pool);
    pool_start_reversed(&c->pool, 1);
    call_result(call, c->ctx, &c->pool.pool, &want);
    expect_agreement(call, &want, &c->call, MATCH_BITS);
    call_free(&want);
    call_free(&c->call);
    call_free(call);
}

static void sixteen_threads_call_at_once(const test_env *env) {
    static caller callers[CALLERS];
    static test_call calls[CALLERS];
    FOR_EACH_SEED(seed, 2) {
        for (int i = 0; i < CALLERS; i++) {
            callers[i] = (caller){.ctx = env->ctx, .in_graph = (seed + (uint64_t)i) % 3 == 0};
            random_call(&calls[i], all_operators[i], seed, seed % 2 ? CALL_QUANTIZED : CALL_LARGE);
            call_clone(&calls[i], &callers[i].call);
            pool_start(&callers[i].pool, 3);
        }
        for (int i = 0; i < CALLERS; i++)
            start_thread(&callers[i].thread, run_caller, &callers[i], 0);
        for (int i = 0; i < CALLERS; i++)
            finish_caller(&callers[i], &calls[i]);
    }
}

/* Every task runs on the small stack too, beneath the call. */
static void small_stack_suffices(const test_env *env) {
    static caller c;
    FOR_EACH_SEED(seed, 6) {
        test_call call;
        c = (caller){.ctx = env->ctx, .in_graph = seed % 3 == 0};
        random_call(&call, env->op, seed, seed % 2 ? CALL_QUANTIZED : 0);
        call_clone(&call, &c.call);
        pool_start_reversed(&c.pool, 4);
        start_thread(&c.thread, run_caller, &c, SMALL_STACK);
        finish_caller(&c, &call);
    }
}

static void *load_a_model(void *ctx) {
    static float values[64 * 64], scales[64];
    static int8_t codes[64 * 64];
    const iop_weight_part part = {
        .struct_size = sizeof part, .weight = VIEW(codes, IOP_I8, 64, 64), .scale = F32(scales, 64, 1)};
    const iop_quantize_args quantize = {.struct_size = sizeof quantize,
                                        .values = F32(values, 64, 64),
                                        .part = &part,
                                        .scale_block = {1, 64},
                                        .format = IOP_FORMAT_INT8};
    const iop_pack_args pack = {
        .struct_size = sizeof pack, .parts = &part, .part_count = 1, .scale_block = {1, 64}, .format = IOP_FORMAT_INT8};
    const iop_rope_config config = {
        .struct_size = sizeof config, .json = "{\"a\": [[[1]]]}", .head_size = 8, .max_positions = 4};
    iop_rope_table table = {.struct_size = sizeof table};
    iop_tensor handle = {0};
    iop_context *own = NULL;
    const bool worked =
        iop_context_create(&(iop_context_options){.struct_size = sizeof(iop_context_options), .threads = 1}, &own) ==
            IOP_OK &&
        iop_quantize(own, &quantize, NULL) == IOP_OK && iop_pack(own, &pack, NULL, &handle) == IOP_OK &&
        iop_rope_table_create(own, &config, &table) == IOP_OK;
    iop_rope_table_release(own, &table);
    iop_weight_release(own, &handle);
    iop_context_destroy(own);
    return worked ? ctx : NULL;
}

static void loading_fits_a_small_stack(const test_env *env) {
    pthread_t thread;
    void *worked = NULL;
    start_thread(&thread, load_a_model, env->ctx, SMALL_STACK);
    pthread_join(thread, &worked);
    assert_non_null(worked);
}

typedef struct process_state {
    void (*handlers[NSIG])(int);
    sigset_t blocked;
    cpu_set_t affinity;
    int rounding;
    unsigned vector_mode;
} process_state;

static void read_state(process_state *state) {
    memset(state, 0, sizeof *state);
    for (int number = 1; number < SIGRTMIN - 2; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0) state->handlers[number] = action.sa_handler;
    }
    pthread_sigmask(SIG_BLOCK, NULL, &state->blocked);
    sched_getaffinity(0, sizeof state->affinity, &state->affinity);
    state->rounding = fegetround();
#ifdef __x86_64__
    state->vector_mode = _mm_getcsr() & ~(unsigned)_MM_EXCEPT_MASK;
#endif
}

static void process_is_left_as_found(const test_env *env) {
    fenv_t usual;
    fegetenv(&usual);
    test_pool pool;
    pool_start_reversed(&pool, 2);
    const iop_exec exec = {.struct_size = sizeof exec, .pool = &pool.pool};
    for (int i = 0; all_operators[i]; i++) {
        test_call call;
        random_call(&call, all_operators[i], 3, CALL_QUANTIZED);
        fesetround(i % 2 ? FE_UPWARD : FE_TONEAREST);
#ifdef __x86_64__
        _MM_SET_FLUSH_ZERO_MODE(i % 3 ? _MM_FLUSH_ZERO_OFF : _MM_FLUSH_ZERO_ON);
#endif
        process_state before, after;
        read_state(&before);
        const iop_status status = iop_operator_run(env->ctx, call.op, &call.args, &exec);
        const bool loaded = i > 1 || load_a_model(env->ctx);
        read_state(&after);
        fesetenv(&usual);
        EXPECT_OK(status);
        assert_true(loaded);
        assert_memory_equal(&before, &after, sizeof before);
        call_free(&call);
    }
}

int main(int argc, char **argv) {
    ADD_TEST(sixteen_threads_call_at_once, ON_DEFAULT);
    ADD_TEST_FOR_EACH(small_stack_suffices, ON_HOSTS, all_operators);
    ADD_TEST(loading_fits_a_small_stack, ON_DEFAULT);
    ADD_TEST(process_is_left_as_found, ON_HOSTS);
    return suite_run(argc, argv);
}
