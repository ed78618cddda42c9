/* Waiting for other ranks, and what happens if they never come. A failure here breaks the communicator. */
#ifndef IOP_COMM_WAIT_H
#define IOP_COMM_WAIT_H

#include "comm/comm.h"

/* Stores the round in one of this rank's posts, and wakes whoever sleeps on it. */
void iop_publish(iop_comm *comm, iop_post *post, uint32_t round);

/* `started` is shared by the waits of one round: 0 at first, then when the first of them had to wait. */
iop_status iop_await_post(iop_comm *comm, int32_t peer, iop_post *post, uint32_t round, double *started);
iop_status iop_await_link(iop_comm *comm, double *started);

bool iop_is_healthy(const iop_comm *comm);

/* Fails if this rank, or another on its host, has found the communicator broken. */
iop_status iop_check_health(iop_comm *comm);

/* Breaks the communicator for all ranks. Returns `status`, and leaves the thread's message as it is. */
iop_status iop_give_up(iop_comm *comm, iop_status status);

#endif
