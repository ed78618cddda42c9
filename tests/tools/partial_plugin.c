/* A host backend that has only reference's rope, so that the programs meet operators that a backend lacks. */
#include <string.h>

#include "reference/reference.h"

const iop_backend *iop_backend_entry(const iop_host *host) {
    static iop_backend backend;
    backend = *iop_reference_backend(host);
    backend.name = "partial";
    while (strcmp(backend.ops->name, "rope") != 0)
        backend.ops++;
    backend.op_count = 1;
    return &backend;
}
