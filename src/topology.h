/* What this process may use of the machine. */
#ifndef IOP_TOPOLOGY_H
#define IOP_TOPOLOGY_H

#include "inferop/context.h"

/* Read anew at each call, since a process's affinity can change. */
iop_host_info iop_read_host(void);

/* The CPUs, rounded up, in a cgroup's "QUOTA PERIOD"; 0 for "max", -1 or anything unreadable. */
int32_t iop_quota_cpus(const char *text);

/* The tightest quota of the group at `path` and its ancestors, in the hierarchy mounted at `root`; 0 if none. */
int32_t iop_cgroup_cpus(const char *root, const char *path);

/* A `quota_cpus` of 0 is no limit. */
int32_t iop_default_threads(int32_t cores, int32_t quota_cpus);

#endif
