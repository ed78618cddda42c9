/* Gives each of a machine's ranks its own cores, and memory close to them. */
#ifndef INFEROP_PLACEMENT_H
#define INFEROP_PLACEMENT_H

#include "base.h"

#define IOP_CPU_LIST_SIZE 4096
#define IOP_NODE_LIST_SIZE 256

typedef struct iop_placement_options {
    size_t struct_size;
    const char *cpus;     /* what the ranks divide, as in "0-15,32-47"; default: the affinity mask */
    const char *topology; /* for planning only: another machine, in hwloc's synthetic form, as "pack:2 core:8 pu:2" */
    int32_t rank;         /* among the ranks that divide these CPUs */
    int32_t ranks;
} iop_placement_options;

typedef struct iop_placement {
    size_t struct_size;
    char cpus[IOP_CPU_LIST_SIZE];   /* the hardware threads of whole cores, as in "0-7,32-39" */
    char nodes[IOP_NODE_LIST_SIZE]; /* their NUMA nodes, likewise; empty in a build without hwloc */
    int32_t cores;
    int32_t threads;      /* for the rank's context: its cores, capped by its part of the cgroup's quota */
    int32_t shared;       /* ranks outnumber cores, so another has the same ones */
    int32_t memory_bound; /* 0 in a plan, and where the system refuses a memory policy, as containers do */
} iop_placement;

/* Ranks go to sockets, then to their NUMA nodes, then to cores, in proportion to the cores that `cpus` leaves. A rank
 * spans sockets or nodes only if there are fewer ranks than those. Neighbouring ranks get neighbouring cores. */
IOP_API iop_status iop_placement_plan(const iop_placement_options *options, iop_placement *placement);

/* Plans, and confines every thread of the process to the share. The calling thread, and those that it starts later,
 * then take memory from the share's node, or by turns from its nodes. So call it before loading weights, and before
 * the first operator starts OpenMP's threads. `placement` may be NULL. */
IOP_API iop_status iop_placement_bind(const iop_placement_options *options, iop_placement *placement);

#endif
