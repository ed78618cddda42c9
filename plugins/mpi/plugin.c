/* libinferop-mpi.so: the communicator's transport between hosts. */
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/ranks.h"
#include "comm/transport.h"
#include "inferop/comm.h"

#define NOTICE_TAG (IOP_LANE_PAIR + 1)

typedef struct mpi_link {
    iop_link link;
    MPI_Comm comm;
    iop_ranks pending;
    MPI_Request swaps[IOP_COMM_MAX_RANKS][2];
    MPI_Request listening; /* for a notice from any rank */
    uint32_t heard, announced;
    struct mpi_link *next_abandoned;
} mpi_link;

static const iop_host *host;
static pid_t initializer; /* the process in which this plug-in initialised MPI */
static atomic_int unclosed_links;

/* MPI may still touch the memory of a link whose requests will never complete. */
static _Atomic(mpi_link *) abandoned;

static iop_status failure(const char *call, int error) {
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(error, text, &length);
    host->fail(IOP_ERR_BACKEND, "%s failed: %s", call, text);
    return IOP_ERR_BACKEND;
}

#define TRY_MPI(function, ...)                                                                                         \
    do {                                                                                                               \
        const int error = function(__VA_ARGS__);                                                                       \
        if (error != MPI_SUCCESS) return failure(#function, error);                                                    \
    } while (0)

static bool is_finalized(void) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    return finalized;
}

/* MPI_Finalize waits for all ranks. A process that has failed leaves without it, and mpirun then ends the job. */
static void finalize_if_all_is_well(void) {
    if (getpid() == initializer && atomic_load(&unclosed_links) == 0 && !is_finalized()) MPI_Finalize();
}

static iop_status initialize(bool adopts) {
    int initialized = 0, provided;
    MPI_Initialized(&initialized);
    if (is_finalized()) return host->fail(IOP_ERR_INVALID, "MPI has been finalised");
    if (initialized) return IOP_OK;
    if (adopts)
        return host->fail(IOP_ERR_INVALID, "mpi_comm is given, but the plug-in's MPI library is not initialised; the "
                                           "program must use the same one");
    TRY_MPI(MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    initializer = getpid();
    if (atexit(finalize_if_all_is_well) != 0) return host->fail(IOP_ERR_NO_MEMORY, "cannot register an exit handler");
    return IOP_OK;
}

static void close_link(iop_link *link, bool healthy) {
    mpi_link *l = (mpi_link *)link;
    if (!healthy && !is_finalized()) {
        l->next_abandoned = atomic_exchange(&abandoned, l);
        return;
    }
    if (!is_finalized()) {
        if (l->listening != MPI_REQUEST_NULL) MPI_Cancel(&l->listening);
        MPI_Wait(&l->listening, MPI_STATUS_IGNORE);
        if (l->comm != MPI_COMM_NULL) MPI_Comm_free(&l->comm);
    }
    free(link->outgoing);
    free(l);
    atomic_fetch_sub(&unclosed_links, 1);
}

/* NULL after a failure. */
static mpi_link *new_link(int64_t mailbox_bytes) {
    mpi_link *l = malloc(sizeof *l);
    if (!l) {
        host->fail(IOP_ERR_NO_MEMORY, "cannot allocate a link");
        return NULL;
    }
    *l = (mpi_link){.link.mailbox_bytes = mailbox_bytes, .comm = MPI_COMM_NULL, .listening = MPI_REQUEST_NULL};
    atomic_fetch_add(&unclosed_links, 1);
    return l;
}

static iop_status prepare(mpi_link *l) {
    iop_link *link = &l->link;
    TRY_MPI(MPI_Comm_set_errhandler, l->comm, MPI_ERRORS_RETURN);
    TRY_MPI(MPI_Comm_rank, l->comm, &link->rank);
    TRY_MPI(MPI_Comm_size, l->comm, &link->ranks);
    /* Only the pages that messages reach take memory. */
    const size_t bytes = (size_t)(link->ranks * link->mailbox_bytes);
    link->outgoing = malloc(2 * bytes);
    if (!link->outgoing) return host->fail(IOP_ERR_NO_MEMORY, "cannot allocate %zu bytes of mailboxes", 2 * bytes);
    link->incoming = link->outgoing + bytes;
    TRY_MPI(MPI_Irecv, &l->heard, 1, MPI_UINT32_T, MPI_ANY_SOURCE, NOTICE_TAG, l->comm, &l->listening);
    return IOP_OK;
}

static iop_status hand_over(mpi_link *l, iop_status status, iop_link **link) {
    if (status == IOP_OK) status = prepare(l);
    if (status == IOP_OK)
        *link = &l->link;
    else
        close_link(&l->link, false);
    return status;
}

static iop_status duplicate(MPI_Comm parent, double timeout, mpi_link *l) {
    MPI_Request request;
    TRY_MPI(MPI_Comm_idup, parent, &l->comm, &request);
    for (const double start = iop_now();;) {
        int done;
        TRY_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
        if (done) return IOP_OK;
        if (iop_now() - start >= timeout)
            return host->fail(IOP_ERR_TIMEOUT, "not all of MPI's ranks arrived within %g s", timeout);
        iop_nap(100e-6);
    }
}

static iop_status check_parent(MPI_Comm parent) {
    int ranks, joins_two;
    if (parent == MPI_COMM_NULL) return host->fail(IOP_ERR_INVALID, "mpi_comm points to MPI_COMM_NULL");
    TRY_MPI(MPI_Comm_test_inter, parent, &joins_two);
    if (joins_two) return host->fail(IOP_ERR_INVALID, "mpi_comm is an inter-communicator, expected one group");
    TRY_MPI(MPI_Comm_size, parent, &ranks);
    if (ranks <= IOP_COMM_MAX_RANKS) return IOP_OK;
    return host->fail(IOP_ERR_INVALID, "MPI has %d ranks, expected at most %d", ranks, IOP_COMM_MAX_RANKS);
}

static iop_status open_link(const void *parent, int64_t mailbox_bytes, double timeout, iop_link **link) {
    iop_status status = initialize(parent != NULL);
    MPI_Comm comm = parent ? *(const MPI_Comm *)parent : MPI_COMM_WORLD;
    if (status == IOP_OK) status = check_parent(comm);
    if (status != IOP_OK) return status;
    mpi_link *l = new_link(mailbox_bytes);
    return l ? hand_over(l, duplicate(comm, timeout, l), link) : IOP_ERR_NO_MEMORY;
}

static iop_status split_link(iop_link *link, int32_t color, int32_t key, iop_link **part) {
    MPI_Comm comm;
    TRY_MPI(MPI_Comm_split, ((mpi_link *)link)->comm, color < 0 ? MPI_UNDEFINED : color, key, &comm);
    if (color < 0) return IOP_OK;
    mpi_link *l = new_link(link->mailbox_bytes);
    if (!l) {
        MPI_Comm_free(&comm);
        return IOP_ERR_NO_MEMORY;
    }
    l->comm = comm;
    return hand_over(l, IOP_OK, part);
}

static iop_status swap(iop_link *link, int32_t peer, iop_lane lane, int64_t bytes) {
    mpi_link *l = (mpi_link *)link;
    const int64_t offset = peer * link->mailbox_bytes;
    if (!l->pending && is_finalized()) return host->fail(IOP_ERR_BACKEND, "MPI has been finalised");
    TRY_MPI(MPI_Irecv, link->incoming + offset, (int)link->mailbox_bytes, MPI_BYTE, peer, (int)lane, l->comm,
            &l->swaps[peer][0]);
    TRY_MPI(MPI_Isend, link->outgoing + offset, (int)bytes, MPI_BYTE, peer, (int)lane, l->comm, &l->swaps[peer][1]);
    l->pending |= iop_only(peer);
    return IOP_OK;
}

/* Each test moves all requests along, so it is enough to test up to the first that is incomplete. */
static iop_status poll_link(iop_link *link, iop_link_progress *progress) {
    mpi_link *l = (mpi_link *)link;
    int done = 1, told = 0;
    while (l->pending && done) {
        const int32_t peer = iop_lowest(l->pending);
        MPI_Status statuses[2];
        const int error = MPI_Testall(2, l->swaps[peer], &done, statuses);
        if (error != MPI_SUCCESS) return failure("a message between hosts", error);
        if (done) l->pending &= ~iop_only(peer);
    }
    if (l->pending) TRY_MPI(MPI_Test, &l->listening, &told, MPI_STATUS_IGNORE);
    *progress = (iop_link_progress){l->pending, told ? l->heard : 0};
    return IOP_OK;
}

static void announce(iop_link *link, uint32_t notice) {
    mpi_link *l = (mpi_link *)link;
    if (l->announced || l->listening == MPI_REQUEST_NULL || is_finalized()) return; /* all have heard what this has */
    l->announced = notice;
    for (int32_t peer = 0; peer < link->ranks; peer++) {
        MPI_Request request;
        if (peer != link->rank &&
            MPI_Isend(&l->announced, 1, MPI_UINT32_T, peer, NOTICE_TAG, l->comm, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}

IOP_API iop_transport_entry_fn iop_transport_entry;

const iop_transport_table *iop_transport_entry(const iop_host *library) {
    static const iop_transport_table table = {IOP_TRANSPORT_ABI, open_link, split_link, swap,
                                              poll_link,         announce,  close_link};
    host = library;
    return &table;
}
