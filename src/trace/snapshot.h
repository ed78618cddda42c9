/* A copy on the host of what one call reads and writes, without the parts of its tensors that it does not use.
 *
 * The first failure sticks: after it, every function does nothing and returns NULL, false or an absent tensor. */
#ifndef IOP_TRACE_SNAPSHOT_H
#define IOP_TRACE_SNAPSHOT_H

#include <cJSON.h>

#include "ops/validation.h"
#include "trace/trace.h"

#define IOP_SNAPSHOT_TOO_LARGE "its file would exceed IOP_RECORD_LIMIT"

/* The units that a call uses of some tensors' first axis: cache blocks, experts, or rows of a table. */
typedef struct iop_selection {
    int64_t *places; /* for each unit, its index among those kept, or -1; NULL keeps them all */
    uint8_t *slots;  /* of a cache: whether each slot is used */
    int64_t units, slots_per_unit, kept;
} iop_selection;

typedef struct iop_saved_tensor {
    struct iop_saved_tensor *next;
    char name[48];
    iop_tensor tensor; /* dense */
} iop_saved_tensor;

typedef struct iop_snapshot {
    iop_context *ctx;
    void *stream;
    iop_any_args args; /* with their defaults filled in, and still in the caller's memory */
    iop_validation validation;
    iop_selection blocks, positions, matrices;
    iop_saved_tensor *tensors;
    cJSON *params;
    bool packed;  /* some weight is in the backend's own layout */
    int64_t room; /* bytes that tensors may still take */
    struct iop_scratch *scratch;
    char trouble[256];
} iop_snapshot;

/* Before the run. False if the call has a bad index, which only a device lets through. Release it either way. */
bool iop_snapshot_inputs(iop_snapshot *s, const iop_traced_call *traced, int64_t room);

/* After the run has finished. */
void iop_snapshot_outputs(iop_snapshot *s);

void iop_snapshot_release(iop_snapshot *s);

static inline bool iop_snapshot_failed(const iop_snapshot *s) {
    return s->trouble[0] != '\0';
}

void iop_snapshot_fail(iop_snapshot *s, const char *reason);

/* These two record a failure unless their argument shows success. */
bool iop_snapshot_succeeded(iop_snapshot *s, iop_status status);
bool iop_snapshot_allocated(iop_snapshot *s, void *memory);

/* Zeroed memory that is released with the snapshot. */
void *iop_snapshot_memory(iop_snapshot *s, int64_t count, size_t size);

/* Adds the tensor PREFIX + NAME to the file, zeroed, with the type and shape of `like`. */
iop_tensor iop_snapshot_add(iop_snapshot *s, const char *prefix, const char *name, iop_tensor like);

/* Copies to a host tensor of the same shape, with any strides on both sides, and waits for the copy. */
void iop_snapshot_copy(iop_snapshot *s, const iop_tensor *to, const iop_tensor *from);

/* The argument of this name, in `args` or a copy of it; NULL if the operator has none, or if it is an absent tensor. */
void *iop_snapshot_field(const iop_snapshot *s, const iop_any_args *args, const char *name);

/* selection.c */

/* The selection that applies to the tensor of this argument; NULL if it is saved whole whatever the indices hold. */
iop_selection *iop_selection_for(iop_snapshot *s, const char *name);

/* Finds the used units, and renumbers the indices to match. `host` is normalised, and has the saved indices. */
void iop_select_used(iop_snapshot *s, const iop_any_args *host);

static inline int64_t iop_place_of(const iop_selection *selection, int64_t unit) {
    return selection && selection->places ? selection->places[unit] : unit;
}

static inline int64_t iop_kept_count(const iop_selection *selection, int64_t units) {
    return selection && selection->places ? selection->kept : units;
}

/* weights.c */

/* The weight that an argument holds, as a handle or as stored; NULL if it is absent. */
const iop_weight *iop_snapshot_weight(const iop_snapshot *s, const iop_arg *arg);

/* Whether rows can be left out of the weight without touching the others' scales. */
bool iop_has_separable_rows(const iop_weight *weight);

/* Saves every weight with its scales, and sets the arguments that describe them. */
void iop_snapshot_weights(iop_snapshot *s);

#endif
