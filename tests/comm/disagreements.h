/* Calls on which one rank differs from the rest. */
#ifndef TEST_COMM_DISAGREEMENTS_H
#define TEST_COMM_DISAGREEMENTS_H

#include "job.h"

/* Each must fail on all ranks with its cause, write nothing, and leave the communicator working. Needs three ranks or
 * more, and the smallest buffers. */
void expect_disagreements_refused(iop_comm *comm);

#endif
