/* The device table of every backend that runs on the host. */
#ifndef IOP_HOST_DEVICE_H
#define IOP_HOST_DEVICE_H

#include "inferop/backend.h"

extern const iop_backend_device iop_host_device;

#endif
