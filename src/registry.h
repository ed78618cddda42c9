/* Finding backends by name: built in, registered by the program, or loaded as plug-ins. */
#ifndef IOP_REGISTRY_H
#define IOP_REGISTRY_H

#include "inferop/backend.h"

#define IOP_MAX_BACKEND_NAME 32

/* Gives the backend's table at this library's size. */
iop_status iop_find_backend(const char *name, iop_backend *backend);

/* Loads libinferop-NAME.so, which messages call a `kind` such as "backend", and finds a symbol in it. It is never
 * unloaded, since a vendor's runtime may have started threads. */
iop_status iop_load_symbol(const char *kind, const char *name, const char *symbol, void **address);

#endif
