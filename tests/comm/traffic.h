/* Random collectives, back to back, each checked bit for bit against plain scalar code. */
#ifndef TEST_COMM_TRAFFIC_H
#define TEST_COMM_TRAFFIC_H

#include "job.h"

typedef struct traffic_plan {
    uint64_t seed; /* the same on all ranks */
    int64_t calls;
    int64_t longest; /* the most elements in a message, for most calls; one in fifty is up to eight times that */
} traffic_plan;

/* Now and then a rank is held up, briefly or for long enough that the others fall asleep. */
void run_traffic(iop_context *ctx, iop_comm *comm, traffic_plan plan);

/* Splits the ranks by parity, in reverse order, and runs traffic in the halves and the whole by turns. */
void run_split_traffic(iop_context *ctx, iop_comm *comm, traffic_plan plan);

#endif
