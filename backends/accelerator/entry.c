/* Compiled once for each plug-in. */
#include "accelerator/vendor.h"

const char acc_backend_name[] = IOP_BACKEND_NAME;

#ifdef IOP_WITH_STUB
const bool acc_uses_stub = true;
#else
const bool acc_uses_stub = false;
#endif

const iop_backend *iop_backend_entry(const iop_host *host) {
    (void)host;
    return acc_backend();
}
