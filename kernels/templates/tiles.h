/* What register tiles in C share. Each shape of tile is a function of its own, so that the compiler has one loop at a
 * time to find registers for. bench/estimate_kernels.py reads them by the names that they get here. */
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

/* These hold a sum in its register. Otherwise gcc regroups chains of integer sums, or writes a sum over an operand that
 * has just had its last use, until the copies spill. An emulated build has no such registers. */
#if defined(__AVX512F__) || defined(__AVXVNNI__)
#define KEEP(sum) __asm__("" : "+v"(sum))
#define KEEP_APART(sum, a, b) __asm__("" : "+v"(sum) : "v"(a), "v"(b))
#else
#define KEEP(sum) (void)(sum)
#define KEEP_APART(sum, a, b) (void)(sum)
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

/* With a stride that it can see, gcc gives each sum of stride and offset a register, and spills them. */
INLINE const void *in_row(row_walk *walk, int64_t row, int64_t offset) {
    if (row % 3 == 1 && !__builtin_constant_p(walk->stride)) OPAQUE(walk->stride);
    return walk->thirds[row / 3] + row % 3 * walk->stride + offset;
}

INLINE void advance_rows(int64_t rows, row_walk *walk, int64_t bytes) {
    UNROLL for (int64_t row = 0; row < rows; row += 3) {
        walk->thirds[row / 3] += bytes;
        OPAQUE(walk->thirds[row / 3]);
    }
}

#endif
