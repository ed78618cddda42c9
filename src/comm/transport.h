/* What the library asks of the mpi plug-in: moving bytes between two ranks, without ever waiting for one. The
 * collectives, their checks and their deadlines stay in the library. Both sides come from one build. */
#ifndef IOP_COMM_TRANSPORT_H
#define IOP_COMM_TRANSPORT_H

#include <stdbool.h>

#include "inferop/backend.h"

#define IOP_TRANSPORT_ABI 1

/* Messages of different lanes never match each other. */
typedef enum iop_lane { IOP_LANE_ALL, IOP_LANE_PAIR } iop_lane;

/* The connections among one group of ranks. The plug-in's own state follows it. */
typedef struct iop_link {
    char *outgoing; /* a mailbox for each rank */
    char *incoming;
    int64_t mailbox_bytes;
    int32_t rank;
    int32_t ranks;
} iop_link;

typedef struct iop_link_progress {
    uint64_t pending; /* the ranks, as bits, whose swaps are incomplete */
    uint32_t notice;  /* what another rank has announced; 0 if nothing */
} iop_link_progress;

typedef struct iop_transport_table {
    int64_t abi;
    /* `parent` points to an MPI_Comm, or is NULL. Gives up after `timeout` seconds. */
    iop_status (*open)(const void *parent, int64_t mailbox_bytes, double timeout, iop_link **link);
    /* As iop_comm_split, once all ranks are known to be in that call. */
    iop_status (*split)(iop_link *link, int32_t color, int32_t key, iop_link **part);
    /* Starts sending `bytes` of the peer's outgoing mailbox, and receiving its message in the incoming one. */
    iop_status (*swap)(iop_link *link, int32_t peer, iop_lane lane, int64_t bytes);
    iop_status (*poll)(iop_link *link, iop_link_progress *progress);
    /* Tries to tell all other ranks, at most once. */
    void (*announce)(iop_link *link, uint32_t notice);
    /* A link that is not `healthy` may have a rank that never answers again. */
    void (*close)(iop_link *link, bool healthy);
} iop_transport_table;

typedef const iop_transport_table *iop_transport_entry_fn(const iop_host *host);

#endif
