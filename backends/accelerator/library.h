/* A vendor's shared libraries, loaded at run time so that the plug-in builds and loads without them. */
#ifndef IOP_ACCELERATOR_LIBRARY_H
#define IOP_ACCELERATOR_LIBRARY_H

#include "inferop/backend.h"

enum { ACC_MAX_LIBRARIES = 8 };

typedef struct acc_libraries {
    const iop_host *host;
    int count;
    void *handles[ACC_MAX_LIBRARIES];
} acc_libraries;

typedef struct acc_symbol {
    const char *name;
    size_t offset; /* of its pointer in a table */
} acc_symbol;

/* Opens each of `files`, which ends with NULL, that $`variable`/`folder` has, or without that variable the dynamic
 * loader. At least one must open. */
iop_status acc_open_installed(acc_libraries *libraries, const char *variable, const char *folder,
                              const char *const *files);

iop_status acc_open_beside_plugin(acc_libraries *libraries, const char *file);
iop_status acc_find_symbols(const acc_libraries *libraries, const acc_symbol *symbols, size_t count, void *table);
void acc_close_libraries(acc_libraries *libraries);

#endif
