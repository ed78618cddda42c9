/* The checks that the collectives share. */
#ifndef IOP_COMM_ARGUMENTS_H
#define IOP_COMM_ARGUMENTS_H

#include "comm/round.h"
#include "tensor_check.h"

#define IOP_ANY_TYPE (IOP_WEIGHT_TYPES | IOP_INDICES)

/* A dense tensor. */
typedef struct iop_message {
    const char *name;
    const iop_tensor *tensor;
    char *data; /* never NULL, even if it is empty */
    int64_t elements;
    int64_t bytes;
} iop_message;

/* A message's division among the ranks. */
typedef struct iop_parts {
    int64_t starts[IOP_COMM_MAX_RANKS + 1];
    int64_t longest;
    uint64_t digest;
} iop_parts;

static inline int64_t iop_part_size(const iop_parts *parts, int32_t rank) {
    return parts->starts[rank + 1] - parts->starts[rank];
}

/* How much of the rank's part lies in the `step` behind its first `done`. */
static inline int64_t iop_piece_size(const iop_parts *parts, int32_t rank, int64_t done, int64_t step) {
    return iop_max(0, iop_min(step, iop_part_size(parts, rank) - done));
}

/* Takes the call's threads from `exec`. */
iop_status iop_read_exec(iop_comm *comm, const iop_exec *exec);

iop_status iop_read_message(const char *name, const iop_tensor *tensor, uint32_t dtypes, iop_message *message);

/* That `a` has the type and shape of `b`, from `first_axis` on. */
iop_status iop_check_alike(const iop_message *a, const iop_message *b, int32_t first_axis);

iop_status iop_check_apart(const iop_message *a, const iop_message *b);

/* That `part` lies apart from `whole`, or else exactly `offset` bytes into it. */
iop_status iop_check_in_place(const iop_message *part, const iop_message *whole, int64_t offset);

/* Divides an axis of `whole` by the counts called `name`, or equally. Each entry of the axis is `unit` large. */
iop_status iop_read_counts(const iop_comm *comm, const char *name, const int64_t *counts, const iop_message *whole,
                           int32_t axis, int64_t unit, iop_parts *parts);

/* Divides the rows of `whole`, in bytes, and checks that `own` fits this rank's part. */
iop_status iop_read_own_part(const iop_comm *comm, const int64_t *counts, const iop_message *whole,
                             const iop_message *own, iop_parts *parts);

int64_t iop_row_bytes(const iop_message *message);

#endif
