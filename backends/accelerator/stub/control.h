/* What each stub exports besides its vendor's functions, for tests that find it with dlopen. */
#ifndef IOP_STUB_CONTROL_H
#define IOP_STUB_CONTROL_H

#include "inferop/base.h"

/* Makes the `number`-th call from now fail once, counting only calls of `function` unless that is NULL; 0 makes none
 * fail. The variable IOP_STUB_FAIL, as NUMBER, FUNCTION or FUNCTION:NUMBER, does the same from the start. A function
 * that waits or destroys does its work before it fails. */
IOP_API void iop_stub_fail(const char *function, int64_t number);

/* The function that failed so, or NULL if none has yet. */
IOP_API const char *iop_stub_failed(void);

/* Allocations, streams, events, graphs, descriptors and queued tasks that exist. */
IOP_API int64_t iop_stub_live_objects(void);

/* Tasks that have run, copies included. */
IOP_API int64_t iop_stub_tasks_run(void);

#endif
