/* Files that appear whole or not at all. */
#ifndef IOP_TRACE_WHOLE_FILE_H
#define IOP_TRACE_WHOLE_FILE_H

#include <stddef.h>
#include <sys/uio.h>

/* Writes the pieces, in order, as a new file of the folder. Returns 0 or an errno, which is EEXIST if the name is
 * taken. */
int iop_write_whole_file(const char *folder, const char *name, const struct iovec *pieces, size_t count);

/* Creates a folder and any that are missing above it. Returns 0 or an errno. */
int iop_make_folders(const char *path);

#endif
