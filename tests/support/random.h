/* Seeded random numbers (SplitMix64), the same on every platform. */
#ifndef TEST_RANDOM_H
#define TEST_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct rng {
    uint64_t state;
} rng;

static inline uint64_t random_bits(rng *r) {
    uint64_t z = r->state += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* Both ends are included. */
static inline int64_t random_int(rng *r, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(r) % (uint64_t)(high - low + 1));
}

static inline bool one_in(rng *r, int64_t n) {
    return random_int(r, 1, n) == 1;
}

static inline double random_uniform(rng *r, double low, double high) {
    return low + (high - low) * (double)(random_bits(r) >> 11) * 0x1p-53;
}

/* Bell-shaped, with mean 0 and deviation 1, and never beyond 3. */
static inline float random_bell(rng *r) {
    const uint64_t bits = random_bits(r), mask = 0x1fffff;
    return (float)((bits & mask) + (bits >> 21 & mask) + (bits >> 42 & mask)) * 0x1p-20f - 3;
}

/* One of the listed constants. */
#define RANDOM_CHOICE(r, ...)                                                                                          \
    ((const int64_t[]){__VA_ARGS__}[random_bits(r) % (sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))])

/* From 1 to `largest`: as often small as large, and often at or beside a multiple of 8 to 256. */
static inline int64_t random_size(rng *r, int64_t largest) {
    int64_t bound = largest;
    for (int64_t halvings = random_int(r, 0, 5); halvings > 0; halvings--)
        bound = (bound + 1) / 2;
    const int64_t size = random_int(r, 1, bound), tile = (int64_t)8 << random_int(r, 0, 5);
    const int64_t edge = (size + tile - 1) / tile * tile + random_int(r, -1, 1);
    return one_in(r, 3) && edge <= largest ? edge : size;
}

static inline void random_shuffle(rng *r, int64_t *values, int64_t count) {
    for (int64_t i = count - 1; i > 0; i--) {
        const int64_t other = random_int(r, 0, i), value = values[i];
        values[i] = values[other];
        values[other] = value;
    }
}

#endif
