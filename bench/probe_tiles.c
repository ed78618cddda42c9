/* The peaks of AMX: six tiles of sums, and no loads. */
#include <immintrin.h>

#include "probe_loops.h"

#define ROWS 16
#define ROW_BYTES 64
#define SUMS 6
#define STEPS_A_ROUND 8 /* it takes as long as this many of the vector probes' rounds */

/* A tile's number must be a literal. */
#define EACH_SUM(multiply)                                                                                             \
    multiply(0, 6, 7);                                                                                                 \
    multiply(1, 6, 7);                                                                                                 \
    multiply(2, 6, 7);                                                                                                 \
    multiply(3, 6, 7);                                                                                                 \
    multiply(4, 6, 7);                                                                                                 \
    multiply(5, 6, 7)

static double run_tiles(int64_t steps, bool integers) {
    _Alignas(64) uint8_t configuration[64] = {1}; /* the palette */
    for (int tile = 0; tile < 8; tile++) {
        configuration[16 + 2 * tile] = ROW_BYTES;
        configuration[48 + tile] = ROWS;
    }
    __asm__ volatile("" : : "r"(configuration) : "memory"); /* gcc does not know how much the next line reads */
    _tile_loadconfig(configuration);
    const int64_t rounds = steps / STEPS_A_ROUND;
    for (int64_t round = 0; round < rounds; round++) {
        if (integers) {
            EACH_SUM(_tile_dpbssd);
        } else {
            EACH_SUM(_tile_dpbf16ps);
        }
    }
    _tile_release();
    return 2.0 * (double)rounds * SUMS * ROWS * ROWS * (integers ? ROW_BYTES : ROW_BYTES / 2.0);
}

double probe_amx_bf16(int64_t steps) {
    return run_tiles(steps, false);
}

double probe_amx_int8(int64_t steps) {
    return run_tiles(steps, true);
}
