/* A machine as placement sees it. With hwloc it has sockets, nodes and cores; without, each CPU is a core. */
#ifndef IOP_COMM_MACHINE_H
#define IOP_COMM_MACHINE_H

#include <sched.h>
#include <stdbool.h>

#include "inferop/base.h"

typedef enum iop_level { IOP_LEVEL_SOCKET, IOP_LEVEL_NODE, IOP_LEVEL_CORE, IOP_LEVELS } iop_level;

/* A hardware thread. */
typedef struct iop_cpu {
    int32_t number;
    int32_t in[IOP_LEVELS]; /* the node is the system's number for it, or -1 if unknown */
} iop_cpu;

typedef struct iop_cpu_layout {
    struct hwloc_topology *topology;
    int32_t count;
    iop_cpu cpus[CPU_SETSIZE]; /* neighbours are adjacent */
} iop_cpu_layout;

/* The `allowed` CPUs of this machine, or of a `synthetic` one. Release it whatever the result. */
iop_status iop_cpu_layout_read(const char *synthetic, const cpu_set_t *allowed, iop_cpu_layout *layout);
void iop_cpu_layout_release(iop_cpu_layout *layout);

/* For every thread of the process. */
iop_status iop_bind_threads(const cpu_set_t *cpus);

/* Returns whether the system allowed it. */
bool iop_bind_memory(const iop_cpu_layout *layout, const cpu_set_t *nodes);

#endif
