/* Saves calls as case files: which ones, under what names, and until when. */
#ifndef IOP_TRACE_RECORD_H
#define IOP_TRACE_RECORD_H

#include "trace/trace.h"

/* Creates the folder, and reads IOP_RECORD_LIMIT and IOP_RECORD_OPS. */
iop_status iop_record_start(const char *folder);

/* Runs the call with `run`, and saves it if it succeeds. What cannot be saved ends the recording, not the call. */
iop_status iop_record(const iop_traced_call *traced, iop_status (*run)(const iop_traced_call *));

#endif
