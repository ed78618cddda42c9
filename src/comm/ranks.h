/* Sets of ranks as bits, and the small tools that the communicator's files share. */
#ifndef IOP_COMM_RANKS_H
#define IOP_COMM_RANKS_H

#include <stdint.h>
#include <time.h>

typedef uint64_t iop_ranks;

static inline iop_ranks iop_only(int32_t rank) {
    return UINT64_C(1) << rank;
}

static inline iop_ranks iop_first_ranks(int32_t count) {
    return count >= 64 ? UINT64_MAX : iop_only(count) - 1;
}

/* The set is not empty. */
static inline int32_t iop_lowest(iop_ranks set) {
    return __builtin_ctzll(set);
}

static inline int32_t iop_rank_count(iop_ranks set) {
    return __builtin_popcountll(set);
}

static inline int32_t iop_index_in(iop_ranks set, int32_t rank) {
    return iop_rank_count(set & iop_first_ranks(rank));
}

/* The set's first rank from `from` on; 64 if there is none. */
static inline int32_t iop_next_rank(iop_ranks set, int32_t from) {
    const iop_ranks rest = set & ~iop_first_ranks(from);
    return rest ? iop_lowest(rest) : 64;
}

#define IOP_FOR_EACH_RANK(rank, set)                                                                                   \
    for (int32_t rank = iop_next_rank(set, 0); (rank) < 64; (rank) = iop_next_rank(set, (rank) + 1))

/* Extends a hash by one value. */
static inline uint64_t iop_digest(uint64_t digest, uint64_t value) {
    const uint64_t product = (digest + value + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return (product ^ product >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static inline double iop_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Less than a second. */
static inline void iop_nap(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

#endif
