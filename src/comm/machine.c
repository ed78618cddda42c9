#include "comm/machine.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

iop_status iop_bind_threads(const cpu_set_t *cpus) {
    if (sched_setaffinity(0, sizeof *cpus, cpus) != 0)
        return iop_fail(IOP_ERR_BACKEND, "the system refuses the affinity mask: %s", strerror(errno));
    DIR *threads = opendir("/proc/self/task");
    if (!threads) return IOP_OK;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const long thread = strtol(entry->d_name, NULL, 10);
        if (thread > 0) sched_setaffinity((pid_t)thread, sizeof *cpus, cpus); /* it may have ended since */
    }
    closedir(threads);
    return IOP_OK;
}

#ifdef IOP_WITH_HWLOC
#include <hwloc.h>

static int32_t index_of_ancestor(hwloc_topology_t topology, hwloc_obj_type_t type, hwloc_obj_t cpu, int32_t none) {
    hwloc_obj_t ancestor = hwloc_get_ancestor_obj_by_type(topology, type, cpu);
    return ancestor ? (int32_t)ancestor->logical_index : none;
}

/* The first node of the nearest ancestor that has any. Further ones there are of other kinds, such as CXL memory. */
static int32_t node_of(hwloc_obj_t object) {
    while (object && !object->memory_arity)
        object = object->parent;
    while (object && object->type != HWLOC_OBJ_NUMANODE)
        object = object->memory_first_child;
    return object && object->os_index < CPU_SETSIZE ? (int32_t)object->os_index : -1;
}

static iop_status load(const char *synthetic, hwloc_topology_t *topology) {
    if (hwloc_topology_init(topology) != 0) {
        *topology = NULL;
        return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a topology");
    }
    IOP_REQUIRE(!synthetic || hwloc_topology_set_synthetic(*topology, synthetic) == 0,
                "topology is \"%.200s\", expected hwloc's synthetic form, such as \"pack:2 core:8 pu:2\"", synthetic);
    hwloc_topology_set_flags(*topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(*topology) == 0) return IOP_OK;
    return iop_fail(IOP_ERR_BACKEND, "hwloc cannot read the topology: %s", strerror(errno));
}

iop_status iop_cpu_layout_read(const char *synthetic, const cpu_set_t *allowed, iop_cpu_layout *layout) {
    layout->count = 0;
    IOP_TRY(load(synthetic, &layout->topology));
    hwloc_topology_t topology = layout->topology;
    for (hwloc_obj_t cpu = NULL; (cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu));) {
        if (cpu->os_index >= CPU_SETSIZE || !CPU_ISSET(cpu->os_index, allowed)) continue;
        layout->cpus[layout->count++] =
            (iop_cpu){(int32_t)cpu->os_index,
                      {index_of_ancestor(topology, HWLOC_OBJ_PACKAGE, cpu, 0), node_of(cpu),
                       index_of_ancestor(topology, HWLOC_OBJ_CORE, cpu, (int32_t)cpu->logical_index)}};
    }
    return IOP_OK;
}

void iop_cpu_layout_release(iop_cpu_layout *layout) {
    if (layout->topology) hwloc_topology_destroy(layout->topology);
}

/* Not strictly: a rank whose node is full takes memory from another, and is not killed. */
bool iop_bind_memory(const iop_cpu_layout *layout, const cpu_set_t *nodes) {
    hwloc_nodeset_t set = hwloc_bitmap_alloc();
    bool bound = set && hwloc_topology_is_thissystem(layout->topology);
    for (unsigned node = 0; bound && node < CPU_SETSIZE; node++)
        bound = !CPU_ISSET(node, nodes) || hwloc_bitmap_set(set, node) == 0;
    const hwloc_membind_policy_t policy = CPU_COUNT(nodes) > 1 ? HWLOC_MEMBIND_INTERLEAVE : HWLOC_MEMBIND_BIND;
    bound =
        bound && hwloc_set_membind(layout->topology, set, policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) == 0;
    hwloc_bitmap_free(set);
    return bound;
}
#else
iop_status iop_cpu_layout_read(const char *synthetic, const cpu_set_t *allowed, iop_cpu_layout *layout) {
    layout->count = 0;
    if (synthetic) return iop_fail(IOP_ERR_UNSUPPORTED, "topology is given, but this build lacks hwloc");
    for (int32_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, allowed)) layout->cpus[layout->count++] = (iop_cpu){cpu, {0, -1, cpu}};
    }
    return IOP_OK;
}

void iop_cpu_layout_release(iop_cpu_layout *layout) {
    (void)layout;
}

bool iop_bind_memory(const iop_cpu_layout *layout, const cpu_set_t *nodes) {
    (void)layout, (void)nodes;
    return false;
}
#endif
