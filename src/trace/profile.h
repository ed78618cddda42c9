/* Time by operator and kernel, printed to standard error at exit. */
#ifndef IOP_TRACE_PROFILE_H
#define IOP_TRACE_PROFILE_H

#include "trace/trace.h"

iop_status iop_profile_start(void);

/* Runs the call, and adds its time to the table if it succeeds. */
iop_status iop_profile(const iop_traced_call *traced);

#endif
