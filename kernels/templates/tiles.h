/* What register tiles in C share. Each shape of tile is a function of its own, so that the compiler has one loop at a
 * time to find registers for. scripts/estimate-kernels reads them by the names that they get here. */
#ifndef IOP_KERNELS_TEMPLATES_TILES_H
#define IOP_KERNELS_TEMPLATES_TILES_H

#include "templates/basics.h"

#define SHORT_ROWS 6
#define TALL_ROWS 12

#define EACH_HEIGHT_TO_4(f, ...) f(1, __VA_ARGS__) f(2, __VA_ARGS__) f(3, __VA_ARGS__) f(4, __VA_ARGS__)
#define EACH_HEIGHT_TO_5(f, ...) EACH_HEIGHT_TO_4(f, __VA_ARGS__) f(5, __VA_ARGS__)
#define EACH_SHORT_HEIGHT(f, ...) EACH_HEIGHT_TO_5(f, __VA_ARGS__) f(6, __VA_ARGS__)
#define EACH_HEIGHT_TO_8(f, ...) EACH_SHORT_HEIGHT(f, __VA_ARGS__) f(7, __VA_ARGS__) f(8, __VA_ARGS__)
#define EACH_HEIGHT(f, ...)                                                                                            \
    EACH_HEIGHT_TO_8(f, __VA_ARGS__) f(9, __VA_ARGS__) f(10, __VA_ARGS__) f(11, __VA_ARGS__) f(12, __VA_ARGS__)

/* Defines NAME_ROWSxWIDTH, which runs template(kind, rows, width, job). */
#define DEFINE_TILE(rows, width, name, template, kind, job_type)                                                       \
    static void name##_##rows##x##width(job_type *job) { /* NOLINT(bugprone-macro-parentheses): a type */              \
        template(kind, rows, width, job);                                                                              \
    }
#define LIST_TILE(rows, width, name) name##_##rows##x##width,

/* Hides an integer's or a pointer's value, so that the compiler makes no more registers out of it. */
#define OPAQUE(scalar) __asm__("" : "+r"(scalar))

/* Holds a sum in one register. Otherwise gcc regroups chains of integer sums, or copies them around each product. An
 * emulated build has no such registers. */
#if defined(__AVX512F__) || defined(__AVXVNNI__)
#define KEEP(sum) __asm__("" : "+v"(sum))
#else
#define KEEP(sum) (void)(sum)
#endif

/* A place in each of a tile's rows. Three rows share a register, since an address can add once or twice the stride. */
typedef struct row_walk {
    const char *thirds[TALL_ROWS / 3];
    int64_t stride;
} row_walk;

INLINE row_walk start_rows(int64_t rows, const void *first, int64_t stride) {
    row_walk walk = {.stride = stride};
    UNROLL for (int64_t row = 0; row < rows; row += 3) walk.thirds[row / 3] = (const char *)first + row * stride;
    return walk;
}

INLINE const void *in_row(const row_walk *walk, int64_t row, int64_t offset) {
    return walk->thirds[row / 3] + row % 3 * walk->stride + offset;
}

INLINE void advance_rows(int64_t rows, row_walk *walk, int64_t bytes) {
    UNROLL for (int64_t row = 0; row < rows; row += 3) {
        walk->thirds[row / 3] += bytes;
        OPAQUE(walk->thirds[row / 3]);
    }
}

#endif
