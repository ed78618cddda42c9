/* Communicators: collectives among the processes, or ranks, that run one model.
 *
 * Every rank makes the same calls in the same order, and each call returns when this rank's part is done. One thread at
 * a time may use a communicator. Tensors lie on the host and are dense, with any number of elements, zero too. Counts
 * are in rows, the entries of a tensor's first axis. Large copies and sums use the threads of the context or of `exec`,
 * which may be NULL. A graph cannot capture these calls.
 *
 * A sum is ((x0 + x1) + x2) + ... over the ranks in order, in f32, rounded once. Its bits are the same on every rank,
 * whatever the message's size, the instruction sets and the hosts.
 *
 * If one rank's arguments are wrong, or the ranks disagree on the call, a size or a type, every rank in the call gets
 * IOP_ERR_INVALID; nothing is written, and the communicator still works. After IOP_ERR_PEER, IOP_ERR_TIMEOUT or
 * IOP_ERR_BACKEND the outputs are unspecified, and all later calls fail alike, on every rank. */
#ifndef INFEROP_COMM_H
#define INFEROP_COMM_H

#include "context.h"
#include "placement.h"

#define IOP_COMM_MAX_RANKS 64
#define IOP_COMM_NAME_SIZE 64

typedef struct iop_comm iop_comm;

typedef enum iop_transport {
    IOP_TRANSPORT_SHARED_MEMORY = 0, /* processes of one user on one machine, which meet by a name */
    IOP_TRANSPORT_MPI = 1            /* the mpi plug-in between hosts, and shared memory within each */
} iop_transport;

typedef struct iop_comm_options {
    size_t struct_size;
    /* Shared memory only, and required there: 1 to 63 bytes. It is free again once the ranks have met. Two jobs that
     * are starting at the same time need different names, such as those of iop_comm_unique_name. */
    const char *name;
    const char *folder; /* the memory file system that backs the buffers; default: IOP_SHM_FOLDER, else /dev/shm */
    /* MPI only: the address of an MPI_Comm, which is duplicated. Default: MPI_COMM_WORLD, and unless the program has
     * initialised MPI, the library does, and finalises it at exit. */
    const void *mpi_comm;
    const char *host; /* MPI only: ranks with different labels never share memory; default: IOP_HOST, else none */
    /* If given, the process is bound as by iop_placement_bind before its buffers are reserved, and this is filled in.
     * The ranks of a host that have the same affinity mask divide it, so a launcher's own binding is respected. */
    iop_placement *placement;
    /* Each rank has two buffers of this size, through which messages of any size pass. A multiple of 4 KiB up to
     * 64 MiB, the same on all ranks; default: 512 KiB. */
    int64_t buffer_bytes;
    double timeout;    /* the seconds to wait for a rank, here and in every call; may be infinite; default: 300 */
    int32_t transport; /* iop_transport */
    int32_t rank;      /* shared memory only */
    int32_t ranks;     /* shared memory only: 1 to IOP_COMM_MAX_RANKS */
    int32_t reserved;
} iop_comm_options;

typedef struct iop_comm_info {
    size_t struct_size;
    int64_t shared_bytes; /* what this host's ranks together hold in `folder` */
    int64_t buffer_bytes;
    double timeout;
    int32_t transport;
    int32_t rank;
    int32_t ranks;
    int32_t local_rank; /* among the ranks that share this one's memory */
    int32_t local_ranks;
    int32_t reserved;
} iop_comm_info;

/* A random name, for a launcher to hand to its ranks. */
IOP_API iop_status iop_comm_unique_name(char name[IOP_COMM_NAME_SIZE]);

/* Returns when all ranks have arrived. `ctx` has a host backend, and outlives the communicator. */
IOP_API iop_status iop_comm_create(iop_context *ctx, const iop_comm_options *options, iop_comm **comm);

/* A collective: the ranks of each `color` get a communicator of their own, with the parent's settings, in which they
 * are ordered by `key` and then as before. A negative color gives NULL. It may outlive the parent. */
IOP_API iop_status iop_comm_split(iop_comm *comm, int32_t color, int32_t key, iop_comm **part);

/* NULL is allowed. Waits for no one. */
IOP_API void iop_comm_destroy(iop_comm *comm);

/* For a rank that cannot go on: the others' calls, those in progress too, fail with IOP_ERR_PEER and name it. */
IOP_API void iop_comm_abort(iop_comm *comm);

IOP_API iop_status iop_comm_get_info(const iop_comm *comm, iop_comm_info *info);

/* For this rank's later calls; 0 restores the default. */
IOP_API iop_status iop_comm_set_timeout(iop_comm *comm, double seconds);

IOP_API iop_status iop_comm_barrier(iop_comm *comm);

typedef struct iop_comm_all_reduce_args {
    size_t struct_size;
    iop_tensor x;   /* in  any shape; f32, f16 or bf16 */
    iop_tensor out; /* out like x, or the same view: the sum of every rank's x */
} iop_comm_all_reduce_args;

IOP_API iop_status iop_comm_all_reduce(iop_comm *comm, const iop_comm_all_reduce_args *args, const iop_exec *exec);

typedef struct iop_comm_reduce_scatter_args {
    size_t struct_size;
    iop_tensor x;          /* in  [sum of counts, ...]; f32, f16 or bf16 */
    iop_tensor out;        /* out [counts[rank], ...]: this rank's rows of the sum; may be those rows of x */
    const int64_t *counts; /* [ranks]; default: all equal */
} iop_comm_reduce_scatter_args;

IOP_API iop_status iop_comm_reduce_scatter(iop_comm *comm, const iop_comm_reduce_scatter_args *args,
                                           const iop_exec *exec);

typedef struct iop_comm_all_gather_args {
    size_t struct_size;
    iop_tensor x;          /* in  [counts[rank], ...]; any type; may be this rank's rows of out */
    iop_tensor out;        /* out [sum of counts, ...]: every rank's x, in order */
    const int64_t *counts; /* [ranks]; default: all equal */
} iop_comm_all_gather_args;

IOP_API iop_status iop_comm_all_gather(iop_comm *comm, const iop_comm_all_gather_args *args, const iop_exec *exec);

typedef struct iop_comm_all_to_all_args {
    size_t struct_size;
    iop_tensor x;   /* in  [sum of send_counts, ...]: the rows for each rank, in order; any type */
    iop_tensor out; /* out [sum of receive_counts, ...]; may be the same view as x if both lists are equal */
    const int64_t *send_counts;    /* [ranks]; default: all equal */
    const int64_t *receive_counts; /* likewise */
} iop_comm_all_to_all_args;

IOP_API iop_status iop_comm_all_to_all(iop_comm *comm, const iop_comm_all_to_all_args *args, const iop_exec *exec);

typedef struct iop_comm_broadcast_args {
    size_t struct_size;
    iop_tensor x;   /* in? like out; read on the root alone; default: the root's out */
    iop_tensor out; /* out any shape and type */
    int32_t root;
    int32_t reserved;
} iop_comm_broadcast_args;

IOP_API iop_status iop_comm_broadcast(iop_comm *comm, const iop_comm_broadcast_args *args, const iop_exec *exec);

typedef struct iop_comm_send_args {
    size_t struct_size;
    iop_tensor x; /* in any shape and type */
    int32_t peer; /* another rank */
    int32_t reserved;
} iop_comm_send_args;

typedef struct iop_comm_receive_args {
    size_t struct_size;
    iop_tensor out; /* out the type and number of elements that are sent */
    int32_t peer;
    int32_t reserved;
} iop_comm_receive_args;

/* Only the two ranks take part. A send of any size waits for its receive, so to shift data round a ring in one step,
 * use iop_comm_all_to_all with counts of zero. */
IOP_API iop_status iop_comm_send(iop_comm *comm, const iop_comm_send_args *args, const iop_exec *exec);
IOP_API iop_status iop_comm_receive(iop_comm *comm, const iop_comm_receive_args *args, const iop_exec *exec);

/* Fields that iop_rms_norm_args also has mean the same. */
typedef struct iop_comm_all_reduce_rms_norm_args {
    size_t struct_size;
    iop_tensor x;        /* in     [..., N]: this rank's part of the sum */
    iop_tensor residual; /* inout? like x */
    iop_tensor weight;   /* in?    [N] */
    iop_tensor bias;     /* in?    [N] */
    iop_tensor out;      /* out    like x, or the same view */
    double eps;
    double weight_offset;
} iop_comm_all_reduce_rms_norm_args;

/* The bits of iop_comm_all_reduce and then iop_rms_norm, whose query gives the workspace. Each piece of the sum is
 * normalised while it is still in the cache. */
IOP_API iop_status iop_comm_all_reduce_rms_norm(iop_comm *comm, const iop_comm_all_reduce_rms_norm_args *args,
                                                const iop_exec *exec);

typedef struct iop_comm_merge_attention_args {
    size_t struct_size;
    iop_tensor partial_out; /* in   [T, H, Dv]: attention over this rank's keys; f32, f16 or bf16 */
    iop_tensor partial_lse; /* in   [T, H] f32 */
    iop_tensor out;         /* out  [T, this rank's heads, Dv]; any float type; may be the same view as partial_out */
    iop_tensor lse;         /* out? [T, this rank's heads] f32; may be the same view as partial_lse */
    /* [ranks], adding up to H: the ranks take runs of heads, in order. Default: every rank takes all H. */
    const int64_t *head_counts;
} iop_comm_merge_attention_args;

/* Exchanges the ranks' partial results, and merges them in rank order as iop_merge_attention does. One head's values
 * and lse must fit in buffer_bytes / ranks. */
IOP_API iop_status iop_comm_merge_attention(iop_comm *comm, const iop_comm_merge_attention_args *args,
                                            const iop_exec *exec);

#endif
