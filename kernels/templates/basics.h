/* This folder holds what is the same for vectors of any width. Its inline functions are templates: their types and
 * counts are constants wherever they are used, so each use compiles to its own straight code. A kernel file includes
 * its own instruction set's vectors.h, and then the templates that it wants. */
#ifndef IOP_KERNELS_TEMPLATES_BASICS_H
#define IOP_KERNELS_TEMPLATES_BASICS_H

#include "common/tensor_access.h"
#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))

/* Sanitized and emulated builds would take minutes to compile the unrolled tiles. */
#if defined(IOP_ROLLED_LOOPS) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

#define LINE_BYTES INT64_C(64)

/* Calls a template whose first parameter is a float type. */
#define WITH_FLOAT_TYPE(dtype, function, ...)                                                                          \
    ((dtype) == IOP_BF16  ? function(IOP_BF16, __VA_ARGS__)                                                            \
     : (dtype) == IOP_F16 ? function(IOP_F16, __VA_ARGS__)                                                             \
                          : function(IOP_F32, __VA_ARGS__))

/* The same for any type of a cache. */
#define WITH_CACHE_TYPE(dtype, function, ...)                                                                          \
    ((dtype) == IOP_I8         ? function(IOP_I8, __VA_ARGS__)                                                         \
     : (dtype) == IOP_FP8_E4M3 ? function(IOP_FP8_E4M3, __VA_ARGS__)                                                   \
                               : WITH_FLOAT_TYPE(dtype, function, __VA_ARGS__))

/* The same for a quantised format. */
#define WITH_FORMAT(format, function, ...)                                                                             \
    ((format) == IOP_FORMAT_INT8   ? function(IOP_FORMAT_INT8, __VA_ARGS__)                                            \
     : (format) == IOP_FORMAT_FP8  ? function(IOP_FORMAT_FP8, __VA_ARGS__)                                             \
     : (format) == IOP_FORMAT_INT4 ? function(IOP_FORMAT_INT4, __VA_ARGS__)                                            \
                                   : function(IOP_FORMAT_MXFP4, __VA_ARGS__))

INLINE char *element(int32_t dtype, const void *row, int64_t index) {
    return (char *)row + index * iop_element_bytes(dtype);
}

/* The address may lie outside any object, so it is not formed as a pointer sum. */
INLINE void prefetch(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset)); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void prefetch_lines(const void *base, int64_t offset, int64_t bytes) {
    UNROLL for (int64_t line = 0; line < bytes; line += LINE_BYTES) prefetch(base, offset + line);
}

INLINE int32_t read_word(const void *from) {
    int32_t bits;
    memcpy(&bits, from, sizeof bits);
    return bits;
}

/* Tiles of nearly equal height, since a short last one would wait on its few sums: 16 rows are 6 + 5 + 5. */
INLINE int64_t next_tile_rows(int64_t rows_left, int64_t most) {
    if (rows_left <= most) return rows_left;
    if (rows_left <= 2 * most) return (rows_left + 1) / 2;
    return rows_left <= 3 * most ? (rows_left + 2) / 3 : most;
}

#endif
