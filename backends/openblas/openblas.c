/* OpenBLAS's sgemm as a product library. */
#include <cblas.h>
#include <pthread.h>

#include "products/library.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int calls_in_progress;
static int programs_threads;

/* A build with threads of its own would set them against ours. Its count is one setting for the whole process, so it
 * is 1 only while a call of ours runs. A build on OpenMP already stays on one thread inside a parallel region. */
static void enter(void) {
    if (openblas_get_parallel() != OPENBLAS_THREAD) return;
    pthread_mutex_lock(&lock);
    if (calls_in_progress++ == 0) {
        programs_threads = openblas_get_num_threads();
        openblas_set_num_threads(1);
    }
    pthread_mutex_unlock(&lock);
}

static void leave(void) {
    if (openblas_get_parallel() != OPENBLAS_THREAD) return;
    pthread_mutex_lock(&lock);
    if (--calls_in_progress == 0) openblas_set_num_threads(programs_threads);
    pthread_mutex_unlock(&lock);
}

static const char *version(void) {
    return openblas_get_config();
}

static bool multiplies(int32_t x_dtype, int32_t weight_dtype) {
    return x_dtype == IOP_F32 && weight_dtype == IOP_F32;
}

static const char *multiply(const iop_block *b) {
    const bool stored = b->weight_strides[1] == 1 && b->weight_strides[0] >= b->depth;
    const int weight_stride = (int)b->weight_strides[stored ? 0 : 1];
    if (b->rows == 1 && stored) {
        /* Older releases multiply what the output held by beta, so a NaN there would survive. */
        memset(b->sums, 0, (size_t)b->columns * sizeof(float));
        cblas_sgemv(CblasRowMajor, CblasNoTrans, (int)b->columns, (int)b->depth, 1, b->weight, weight_stride, b->x, 1,
                    1, b->sums, 1);
    } else {
        cblas_sgemm(CblasRowMajor, CblasNoTrans, stored ? CblasTrans : CblasNoTrans, (int)b->rows, (int)b->columns,
                    (int)b->depth, 1, b->x, (int)b->x_stride, b->weight, weight_stride, 0, b->sums, (int)b->sum_stride);
    }
    return NULL;
}

const char iop_library_name[] = "openblas";
const iop_library iop_product_library = {
    .version = version, .multiplies = multiplies, .enter = enter, .leave = leave, .multiply = multiply};
