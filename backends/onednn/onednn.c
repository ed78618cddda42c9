/* oneDNN as a product library: one engine for the process, and a cache of matmuls that threads borrow. */
#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <stdio.h>

#include "onednn/matmul.h"

#define MOST_IDLE_MATMULS 512

typedef struct cached_matmul {
    struct cached_matmul *next;
    iop_matmul matmul;
} cached_matmul;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t open_contexts;
static dnnl_engine_t engine;
static cached_matmul *idle;   /* the most recently used first */
static bool fast[IOP_U8 + 1]; /* by the type of x */
static char version_text[64];

static const char *reason(dnnl_status_t status) {
    return status == dnnl_success ? NULL : dnnl_status2str(status);
}

static void destroy_all(cached_matmul *list) {
    for (cached_matmul *next; list; list = next) {
        next = list->next;
        iop_matmul_destroy(&list->matmul);
        free(list);
    }
}

/* Without VNNI, oneDNN sums pairs of byte products in 16 bits, which saturates unless one side is at most 127. */
static bool has_exact_signed_bytes(void) {
    const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    return (isa & dnnl_cpu_isa_avx512_core_vnni) == dnnl_cpu_isa_avx512_core_vnni ||
           (isa & dnnl_cpu_isa_avx2_vnni) == dnnl_cpu_isa_avx2_vnni;
}

static void find_abilities(void) {
    static const int32_t types[] = {IOP_F32, IOP_F16, IOP_BF16, IOP_I8, IOP_U8};
    const int64_t size = 256;
    for (size_t i = 0; i < IOP_COUNT(types); i++) {
        const iop_block block = {.rows = size,
                                 .columns = size,
                                 .depth = size,
                                 .x_stride = size,
                                 .weight_strides = {size, 1},
                                 .sum_stride = size,
                                 .x_dtype = types[i],
                                 .weight_dtype = types[i] == IOP_U8 ? IOP_I8 : types[i]};
        fast[types[i]] = iop_matmul_is_fast(engine, &block) && (types[i] != IOP_I8 || has_exact_signed_bytes());
    }
    const dnnl_version_t *v = dnnl_version();
    (void)snprintf(version_text, sizeof version_text, "oneDNN %d.%d.%d", v->major, v->minor, v->patch);
}

static const char *open_library(void) {
    pthread_mutex_lock(&lock);
    const dnnl_status_t status = open_contexts ? dnnl_success : dnnl_engine_create(&engine, dnnl_cpu, 0);
    if (status == dnnl_success && open_contexts++ == 0) find_abilities();
    pthread_mutex_unlock(&lock);
    return reason(status);
}

static void close_library(void) {
    pthread_mutex_lock(&lock);
    if (--open_contexts == 0) {
        destroy_all(idle);
        idle = NULL;
        dnnl_engine_destroy(engine);
    }
    pthread_mutex_unlock(&lock);
}

static const char *version(void) {
    return version_text;
}

static bool multiplies(int32_t x_dtype, int32_t weight_dtype) {
    (void)weight_dtype;
    return fast[x_dtype];
}

static cached_matmul *borrow(const iop_block *block) {
    pthread_mutex_lock(&lock);
    cached_matmul **link = &idle;
    while (*link && !iop_matmul_fits(&(*link)->matmul, block))
        link = &(*link)->next;
    cached_matmul *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

static void give_back(cached_matmul *cached, bool is_new) {
    cached_matmul *evicted = NULL;
    pthread_mutex_lock(&lock);
    cached->next = idle;
    idle = cached;
    for (int kept = 1; is_new && cached; cached = cached->next, kept++) {
        if (kept < MOST_IDLE_MATMULS) continue;
        evicted = cached->next;
        cached->next = NULL;
    }
    pthread_mutex_unlock(&lock);
    destroy_all(evicted);
}

static dnnl_status_t run_cached(const iop_block *block) {
    cached_matmul *cached = borrow(block);
    const bool is_new = !cached;
    if (is_new) cached = calloc(1, sizeof *cached);
    if (!cached) return dnnl_out_of_memory;
    dnnl_status_t status = is_new ? iop_matmul_create(engine, block, &cached->matmul) : dnnl_success;
    if (status != dnnl_success) {
        destroy_all(cached);
        return status;
    }
    status = iop_matmul_run(&cached->matmul, block);
    give_back(cached, is_new);
    return status;
}

/* oneDNN takes its thread count from OpenMP's, which each thread sets for itself. Returns what that was. */
static int use_one_thread(void) {
    const int before = omp_get_max_threads();
    omp_set_num_threads(1);
    return before;
}

static const char *multiply(const iop_block *block) {
    const int threads = use_one_thread();
    const dnnl_status_t status = run_cached(block);
    omp_set_num_threads(threads);
    return reason(status);
}

static const char *reorder(const iop_block *block, void **reordered) {
    const int threads = use_one_thread();
    dnnl_memory_t memory = NULL;
    const dnnl_status_t status = iop_matmul_reorder(engine, block, &memory);
    *reordered = memory;
    omp_set_num_threads(threads);
    return reason(status);
}

static void free_reordered(void *reordered) {
    dnnl_memory_destroy(reordered);
}

const char iop_library_name[] = "onednn";
const iop_library iop_product_library = {.open = open_library,
                                         .close = close_library,
                                         .version = version,
                                         .multiplies = multiplies,
                                         .multiply = multiply,
                                         .reorder = reorder,
                                         .free_reordered = free_reordered};
