/* What this process may use of the machine. */
#ifndef IOP_TOPOLOGY_H
#define IOP_TOPOLOGY_H

#include <sched.h>

#include "inferop/context.h"

/* The affinity mask. Where it cannot be read, or is too large for a cpu_set_t, all CPUs that are online. */
cpu_set_t iop_allowed_cpus(void);

/* The CPUs, rounded up, of the tightest cgroup quota on this process; 0 if there is none. */
int32_t iop_process_quota_cpus(void);

/* Read anew at each call, since a process's affinity can change. */
iop_host_info iop_read_host(void);

/* The CPUs, rounded up, in a cgroup's "QUOTA PERIOD"; 0 for "max", -1 or anything unreadable. */
int32_t iop_quota_cpus(const char *text);

/* The tightest quota of the group at `path` and its ancestors, in the hierarchy mounted at `root`; 0 if none. */
int32_t iop_cgroup_cpus(const char *root, const char *path);

/* A `quota_cpus` of 0 is no limit. */
int32_t iop_default_threads(int32_t cores, int32_t quota_cpus);

#endif
