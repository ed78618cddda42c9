/* Graphs: a sequence of calls, captured once and replayed with new contents in the same buffers, as decode steps are.
 *
 * Between iop_graph_begin and iop_graph_end, operator calls and iop_device_copy on that stream are checked and kept,
 * but not run. A call that is refused is left out, and the capture goes on. Waiting for that stream, events on it and
 * collectives on it are refused. A NULL stream is the context's own, whichever thread calls.
 *
 * A graph keeps each call's shapes, addresses, parameters and threads. It reads every tensor anew at each launch, the
 * host's copies of lengths too. So lengths and indices may change, and a smaller batch is padded with slots of -1 and
 * empty sequences. Tensors, handles, pools and workspaces must outlive the graph. Calls that gave no workspace share
 * one that the graph owns. */
#ifndef INFEROP_GRAPH_H
#define INFEROP_GRAPH_H

#include "context.h"

typedef struct iop_graph iop_graph;

IOP_API iop_status iop_graph_begin(iop_context *ctx, void *stream);

/* Ends the capture, even if it fails. */
IOP_API iop_status iop_graph_end(iop_context *ctx, void *stream, iop_graph **graph);

/* Queues the calls on any stream of the context that captured them, and allocates nothing. Launches of one graph must
 * not overlap. On the host, each call's indices are checked just before it runs; if they are refused, the calls before
 * it have run and the others have not. */
IOP_API iop_status iop_graph_launch(iop_context *ctx, iop_graph *graph, void *stream);

/* NULL is allowed. Its launches must have finished. */
IOP_API void iop_graph_destroy(iop_context *ctx, iop_graph *graph);

#endif
