/* The "reference" backend: every operator in plain, slow, single-threaded C, computed in double precision. It is what
 * the other backends are tested against, so it shares no arithmetic with them. */
#ifndef IOP_REFERENCE_H
#define IOP_REFERENCE_H

#include "inferop/backend.h"

const iop_backend *iop_reference_backend(const iop_host *host);

#endif
