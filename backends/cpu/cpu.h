#ifndef IOP_CPU_CPU_H
#define IOP_CPU_CPU_H

#include "inferop/backend.h"

const iop_backend *iop_cpu_backend(const iop_host *host);

#endif
