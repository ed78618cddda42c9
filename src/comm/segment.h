/* The memory that a host's ranks share: one file without a name, with a region for each rank. The system frees it when
 * its last rank ends, however that happens. */
#ifndef IOP_COMM_SEGMENT_H
#define IOP_COMM_SEGMENT_H

#include <stdatomic.h>
#include <stdbool.h>

#include "inferop/comm.h"

/* Two cache lines, since CPUs fetch them in pairs. */
#define IOP_APART 128

/* What a rank takes the current call to be. */
typedef struct iop_signature {
    int32_t call; /* iop_call_kind */
    int32_t dtype;
    int64_t elements;
    uint64_t detail;  /* whatever else must agree: the root, or a digest of the counts */
    int64_t longest;  /* all_to_all: the bytes of this rank's longest part */
    uint64_t balance; /* all_to_all: adds up to 0 over the ranks if each expects what it is sent */
} iop_signature;

/* Storing `round` publishes the signature and the buffer. Rounds use two posts by turns. */
typedef struct iop_post {
    _Alignas(IOP_APART) atomic_uint round;
    iop_signature signature;
} iop_post;

/* The start of a region. Its two buffers follow. */
typedef struct iop_control {
    iop_post to_all[2];
    iop_post to_peer[IOP_COMM_MAX_RANKS][2];
    _Alignas(IOP_APART) atomic_uint sleepers; /* on any of these posts */
    atomic_uint fault;                        /* only the first region's is used */
    atomic_int awaited;                       /* 1 + the rank for which this one sleeps, else 0 */
    atomic_int holds_lock;                    /* so that a missing lock means that it has ended */
} iop_control;

typedef struct iop_segment {
    char *base; /* NULL unless it is mapped */
    int64_t region_bytes;
    int32_t regions;
    int lock_file; /* -1 if there is none */
} iop_segment;

/* Not yet mapped. */
iop_segment iop_segment_layout(int32_t regions, int64_t buffer_bytes);

static inline int64_t iop_segment_bytes(const iop_segment *segment) {
    return segment->regions * segment->region_bytes;
}

static inline iop_control *iop_region(const iop_segment *segment, int32_t index) {
    return (iop_control *)(void *)(segment->base + index * segment->region_bytes);
}

/* An empty file of the segment's size, which only this user may open. */
iop_status iop_segment_create_file(const iop_segment *segment, const char *folder, int *file);

/* Reserves region `own`, which puts its pages on the caller's NUMA node, and maps the file. Touch no other region
 * until its rank has done the same. */
iop_status iop_segment_attach(iop_segment *segment, const char *folder, int file, int32_t own);

/* Private memory, for a rank that has no one to share with. */
iop_status iop_segment_allocate(iop_segment *segment);

bool iop_segment_is_abandoned(const iop_segment *segment, int32_t index);

void iop_segment_release(iop_segment *segment);

#endif
