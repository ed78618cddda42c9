/* The interface between the library and a backend. Programs that only call operators do not need it.
 *
 * A plug-in is a shared object libinferop-NAME.so that exports one function, iop_backend_entry. It need not link to
 * the library. The structs here grow as base.h describes: read a field only if `struct_size` covers it. The two
 * without that field stand in arrays, and never grow.
 *
 * A backend sees only valid calls that have work to do, with the arguments in one form:
 *  - Defaults are filled in: `scale`, optional floats, `out_dtype`, `q_heads`; `shard_count` and `shard_stride` are at
 *    least 1; `max_kv_len` bounds every kv_len.
 *  - Every weight is a handle, whose `data` is an iop_weight. The call's own scale tensors and format are not needed.
 *  - linear: x is [M, H, K], out [M, H, N] and bias [H, N].
 *  - Every cache is [blocks, block_size, heads, D]. A cache without heads has one, and an NZ cache's pieces stand for
 *    heads, so value d is at [block, row, d / D, d % D]. cache_gather's out is [T, heads, D].
 *  - A cache's scale (not MLA's latent_scale) is [blocks, block_size, heads] if per row. Otherwise it is [heads], with
 *    a stride of 0 if the heads share it.
 *  - positions is [3, T] only with an mrope_section, else [T] with mrope_section zero.
 * Indices have been checked if the device is the host. Any other backend must guard each access itself, and report a
 * bad index from `synchronize`. */
#ifndef INFEROP_BACKEND_H
#define INFEROP_BACKEND_H

#include "inferop.h"

/* Changes only if a backend built for an older value could not work. */
#define IOP_BACKEND_ABI 1

#define IOP_WORKSPACE_ALIGNMENT 256

typedef struct iop_call iop_call;

typedef struct iop_host {
    size_t struct_size;
    int64_t abi;
    /* Records the calling thread's error, printf-style, behind the name of the current operator. Returns `status`. */
    iop_status (*fail)(iop_status status, const char *format, ...);
    /* Runs the tasks on the call's threads, OpenMP's or the caller's, as iop_thread_pool describes. */
    void (*parallel_for)(const iop_call *call, int64_t tasks, iop_task_fn *run, void *job);
    /* For a backend that extends cpu: one of cpu's operators as a step of `call`, with arguments as a program would
     * give them. Run it with a copy of `call` whose workspace is a part of the call's own. */
    iop_status (*cpu_query)(const iop_call *call, const char *op, const void *args, size_t *workspace_size);
    iop_status (*cpu_run)(const iop_call *call, const char *op, const void *args);
} iop_host;

/* One part of a weight: rows from `first_row`, in the matrices from `first_matrix`. */
typedef struct iop_weight_piece {
    iop_tensor weight; /* [matrices, rows, stored columns]; without data if the backend packed it */
    iop_tensor scale;  /* [matrices, row blocks, column blocks], or absent */
    iop_tensor zero;
    int64_t scale_origin[2];
    int64_t first_matrix;
    int64_t first_row;
} iop_weight_piece;

typedef struct iop_weight {
    size_t struct_size;
    int64_t matrices; /* heads or experts; 1 for a weight of rank 2 */
    int64_t rows;
    int64_t columns; /* values, not bytes */
    int64_t scale_block[2];
    /* Matrix m is the `pieces_per_matrix` pieces from pieces[m * piece_step], in row order. Where the library copied
     * the parts, their weights are views of one dense [matrices, rows, stored columns] array. */
    const iop_weight_piece *pieces;
    int64_t pieces_per_matrix;
    int64_t piece_step;
    void *packed; /* the backend's own layout, aligned like a workspace; NULL if the pieces hold the values */
    int32_t format;
    int32_t dtype;  /* of the stored weight */
    void *prepared; /* from an extension's prepare_weight, or NULL */
} iop_weight;

/* One operator call. In a query the workspace is absent and tensors' data must not be read. */
struct iop_call {
    size_t struct_size;
    const iop_host *host;
    void *state;      /* from `create` */
    const void *args; /* the operator's struct, as large as this library's */
    void *stream;
    void *workspace; /* aligned to IOP_WORKSPACE_ALIGNMENT, and as large as the query asked */
    size_t workspace_size;
    const iop_thread_pool *pool; /* NULL for OpenMP */
    int64_t threads;
    iop_context *context;
};

typedef struct iop_backend_op {
    const char *name;
    /* Fills in `info`, which is zeroed, or fails with IOP_ERR_UNSUPPORTED. It precedes every run, so keep it cheap. */
    iop_status (*query)(const iop_call *call, iop_op_info *info);
    /* `info` is the query's; rename its kernel if another one ran. */
    iop_status (*run)(const iop_call *call, iop_op_info *info);
} iop_backend_op;

/* The functions of device.h. Streams and events are never NULL here. */
typedef struct iop_backend_device {
    size_t struct_size;
    iop_status (*alloc)(void *state, size_t bytes, void **memory);
    void (*free)(void *state, void *memory);
    iop_status (*copy)(void *state, void *destination, const void *source, size_t bytes, int32_t kind, void *stream);
    iop_status (*stream_create)(void *state, void **stream);
    void (*stream_destroy)(void *state, void *stream);
    iop_status (*synchronize)(void *state, void *stream);
    iop_status (*event_create)(void *state, void **event);
    void (*event_destroy)(void *state, void *event);
    iop_status (*event_record)(void *state, void *event, void *stream);
    iop_status (*stream_wait_event)(void *state, void *stream, void *event);
    iop_status (*event_elapsed)(void *state, void *start, void *end, double *seconds);
    iop_status (*pinned_alloc)(void *state, size_t bytes, void **memory); /* optional, both */
    void (*pinned_free)(void *state, void *memory);
} iop_backend_device;

/* A backend's own layout for weights. `piece` has the caller's tensors, which may lie on the host. */
typedef struct iop_backend_packer {
    size_t struct_size;
    /* Bytes for `packed`, or 0 to have the library copy this weight as it is stored. */
    size_t (*size)(void *state, const iop_weight *weight);
    iop_status (*pack)(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece);
    iop_status (*unpack)(const iop_call *call, const iop_weight *weight, const iop_weight_piece *piece);
} iop_backend_packer;

/* A device's own graphs. Between `begin` and `end` the library issues, on that stream and from one thread, calls whose
 * queries said `capturable` and copies within the device. Their arguments last as long as the graph, and `launch` must
 * take account of what their host tensors hold by then. `end` follows every successful `begin`, even if a call failed.
 * Without this table the library issues a graph's calls one by one at each launch. */
typedef struct iop_backend_graphs {
    size_t struct_size;
    iop_status (*begin)(void *state, void *stream);
    iop_status (*end)(void *state, void *stream, void **graph);
    iop_status (*launch)(void *state, void *graph, void *stream);
    void (*destroy)(void *state, void *graph);
} iop_backend_graphs;

/* For a host backend that extends cpu, which then runs each operator that the backend lacks and each call whose query
 * sets `deferred`. Such a backend has no packer, since cpu must be able to read every weight. */
typedef struct iop_backend_extension {
    size_t struct_size;
    /* Whether iop_pack should keep this weight as it is stored. If not, cpu packs it, and calls with it are deferred.
     */
    int32_t (*reads_weight)(void *state, const iop_weight *weight);
    /* Optional, both: something to keep beside a weight that iop_pack has copied, such as a reordered form. */
    iop_status (*prepare_weight)(const iop_call *call, const iop_weight *weight, void **prepared);
    void (*release_weight)(void *state, void *prepared);
} iop_backend_extension;

/* What `create` returns. The strings last until `destroy`, and may be NULL. */
typedef struct iop_backend_instance {
    size_t struct_size;
    void *state;
    const char *isa; /* a static string */
    const char *device_name;
} iop_backend_instance;

typedef struct iop_backend {
    size_t struct_size;
    int64_t abi; /* IOP_BACKEND_ABI */
    const char *name;
    /* `options` has the environment's defaults filled in. Both functions may be NULL if there is no state. */
    iop_status (*create)(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance);
    void (*destroy)(void *state);
    const iop_backend_op *ops; /* any subset of the operators; names that the library does not know are ignored */
    int64_t op_count;
    const iop_backend_device *device;       /* NULL for a backend on the host */
    const iop_backend_packer *packer;       /* optional */
    int64_t device_kind;                    /* iop_device_kind */
    const iop_backend_graphs *graphs;       /* optional, for a device */
    const iop_backend_extension *extension; /* optional, for the host */
} iop_backend;

/* Returns a table that lasts as long as the process, or NULL after host->fail. May be called more than once. */
typedef const iop_backend *iop_backend_entry_fn(const iop_host *host);
IOP_API iop_backend_entry_fn iop_backend_entry;

/* Adds a backend that is linked into the program. Registering the same one twice is harmless. */
IOP_API iop_status iop_backend_register(iop_backend_entry_fn *entry);

#endif
