/* Times an f32 linear through the openblas and onednn backends, beside direct calls of those libraries on their own
 * threads. Usage: iop-library-overhead [openblas | onednn] */
#include <cblas.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "clock.h"
#include "inferop/inferop.h"
#include "onednn/versions.h"

enum { SIZE = 4096, MOST_ROWS = 512, ROUNDS = 7 };

static float *x, *weight, *sums;

static void require(int success, const char *what) {
    if (success) return;
    (void)fprintf(stderr, "iop-library-overhead: %s\n", what);
    exit(EXIT_FAILURE);
}

#define IOP(call) require((call) == IOP_OK, iop_last_error())
#define DNNL(call) require((call) == dnnl_success, #call)

typedef struct contest {
    int64_t rows;
    iop_context *ctx;
    iop_linear_args linear;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_t matmul;
    dnnl_exec_arg_t arguments[3];
} contest;

static void run_backend(const contest *c) {
    IOP(iop_linear(c->ctx, &c->linear, NULL));
}

static void run_openblas(const contest *c) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)c->rows, SIZE, SIZE, 1, x, SIZE, weight, SIZE, 0, sums,
                SIZE);
}

static void run_onednn(const contest *c) {
    DNNL(dnnl_primitive_execute(c->matmul, c->stream, 3, c->arguments));
    DNNL(dnnl_stream_wait(c->stream));
}

/* The weight is reordered beforehand into the layout that oneDNN picks for this many rows. */
static void set_up_onednn(contest *c) {
    iop_dnnl_layout rows, stored, any;
    dnnl_primitive_desc_t matmul, reordering;
    dnnl_primitive_t reorder;
    dnnl_memory_t from, to, in, out;
    DNNL(dnnl_memory_desc_create_with_tag(&rows, 2, (dnnl_dims_t){c->rows, SIZE}, dnnl_f32, dnnl_ab));
    DNNL(dnnl_memory_desc_create_with_tag(&stored, 2, (dnnl_dims_t){SIZE, SIZE}, dnnl_f32, dnnl_ba));
    DNNL(dnnl_memory_desc_create_with_tag(&any, 2, (dnnl_dims_t){SIZE, SIZE}, dnnl_f32, dnnl_format_tag_any));
    DNNL(dnnl_matmul_primitive_desc_create(&matmul, c->engine, rows, any, NULL, rows, NULL));
    iop_dnnl_const_layout best = dnnl_primitive_desc_query_md(matmul, dnnl_query_weights_md, 0);
    DNNL(dnnl_memory_create(&from, stored, c->engine, weight));
    DNNL(dnnl_memory_create(&to, best, c->engine, DNNL_MEMORY_ALLOCATE));
    DNNL(dnnl_memory_create(&in, rows, c->engine, x));
    DNNL(dnnl_memory_create(&out, rows, c->engine, sums));
    DNNL(dnnl_reorder_primitive_desc_create(&reordering, stored, c->engine, best, c->engine, NULL));
    DNNL(dnnl_primitive_create(&reorder, reordering));
    DNNL(dnnl_primitive_execute(reorder, c->stream, 2, (dnnl_exec_arg_t[]){{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}));
    DNNL(dnnl_primitive_create(&c->matmul, matmul));
    memcpy(c->arguments, (dnnl_exec_arg_t[]){{DNNL_ARG_SRC, in}, {DNNL_ARG_WEIGHTS, to}, {DNNL_ARG_DST, out}},
           sizeof c->arguments);
    dnnl_memory_desc_destroy(rows);
    dnnl_memory_desc_destroy(stored);
    dnnl_memory_desc_destroy(any);
}

/* Idle threads spin for a while, so each side first lets the other's fall asleep. */
static double best_seconds(void (*run)(const contest *), const contest *c) {
    nanosleep(&(struct timespec){.tv_nsec = 120000000}, NULL);
    double best = 1e9;
    for (int64_t i = 0; i < 2 + 128 / c->rows; i++) {
        const double start = clock_seconds();
        run(c);
        const double seconds = clock_seconds() - start;
        best = seconds < best ? seconds : best;
    }
    return best;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static float *filled(iop_context *ctx, size_t count) {
    float *values = NULL;
    IOP(iop_device_alloc(ctx, count * sizeof *values, (void **)&values));
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(i * 7919 % 13) - 6;
    return values;
}

int main(int argc, char **argv) {
    const char *backend = argc > 1 ? argv[1] : "openblas";
    const int onednn = strcmp(backend, "onednn") == 0;
    require(onednn || strcmp(backend, "openblas") == 0, "the argument is openblas or onednn");
    contest c = {.linear = {.struct_size = sizeof c.linear}};
    IOP(iop_context_create(&(iop_context_options){.struct_size = sizeof(iop_context_options), .backend = backend},
                           &c.ctx));
    x = filled(c.ctx, (size_t)MOST_ROWS * SIZE);
    weight = filled(c.ctx, (size_t)SIZE * SIZE);
    sums = filled(c.ctx, (size_t)2 * MOST_ROWS * SIZE);
    const iop_weight_part part = {.struct_size = sizeof part, .weight = iop_tensor_2d(weight, IOP_F32, SIZE, SIZE)};
    const iop_pack_args pack = {.struct_size = sizeof pack, .parts = &part, .part_count = 1};
    IOP(iop_pack(c.ctx, &pack, NULL, &c.linear.weight));
    DNNL(dnnl_engine_create(&c.engine, dnnl_cpu, 0));
    DNNL(dnnl_stream_create(&c.stream, c.engine, dnnl_stream_default_flags));

    puts("rows  the backend's time over the library's: median, least, most");
    for (const int64_t *rows = (const int64_t[]){16, 64, MOST_ROWS, 0}; *rows; rows++) {
        c.rows = *rows;
        c.linear.x = iop_tensor_2d(x, IOP_F32, c.rows, SIZE);
        c.linear.out = iop_tensor_2d(sums + c.rows * SIZE, IOP_F32, c.rows, SIZE);
        if (onednn) set_up_onednn(&c);
        double ratios[ROUNDS];
        for (int round = 0; round < ROUNDS; round++)
            ratios[round] = best_seconds(run_backend, &c) / best_seconds(onednn ? run_onednn : run_openblas, &c);
        /* Small integers, whose sums are exact in any order. */
        for (int64_t i = 0; i < c.rows * SIZE; i++)
            require(sums[i] == sums[c.rows * SIZE + i], "the results differ");
        qsort(ratios, ROUNDS, sizeof *ratios, ascending);
        printf("%4lld  %.2f  %.2f  %.2f\n", (long long)c.rows, ratios[ROUNDS / 2], ratios[0], ratios[ROUNDS - 1]);
    }
    return EXIT_SUCCESS;
}
