/* Copying and adding the piece of a message that one round carries, on the call's threads. */
#ifndef IOP_COMM_PIECES_H
#define IOP_COMM_PIECES_H

#include "comm/arguments.h"

/* Does nothing if `to` is `from`. */
void iop_copy(const iop_comm *comm, void *to, const void *from, int64_t bytes);

/* The same into a part of the outbox that only other ranks will read. */
void iop_stage(const iop_comm *comm, char *to, const void *from, int64_t bytes);

/* A collective, which decides how iop_stage writes. `stream` may be NULL. */
iop_status iop_choose_staging(iop_comm *comm, iop_stream_fn *stream);

/* Adds what the ranks offered in the latest round, with `own` in place of this rank's. */
void iop_add_received(iop_comm *comm, const char *own, char *out, int64_t bytes);

/* A round that offers each other rank the next `step` bytes of its part of `data`. */
iop_status iop_offer_parts(iop_comm *comm, const char *data, const iop_parts *parts, int64_t done, int64_t step);

/* Copies what the others offered to their parts of `data`. */
void iop_take_parts(const iop_comm *comm, char *data, const iop_parts *parts, int64_t done, int64_t step);

#endif
