/* How the ranks of one host find each other and come to share a segment. */
#ifndef IOP_COMM_MEETING_H
#define IOP_COMM_MEETING_H

#include "comm/ranks.h"
#include "comm/segment.h"

typedef struct iop_meeting {
    const char *name;
    const char *folder;
    iop_placement *placement; /* NULL to leave the process where it is */
    iop_ranks members;        /* with `rank` among them */
    int32_t rank;
    int64_t buffer_bytes;
    double timeout;
} iop_meeting;

/* If one member fails, all that have arrived do. `crowded` tells whether the members outnumber their CPUs. */
iop_status iop_meet(const iop_meeting *meeting, iop_segment *segment, bool *crowded);

#endif
