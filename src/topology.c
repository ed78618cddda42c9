#include "topology.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/tensor_access.h"

#ifdef IOP_WITH_HWLOC
#include <hwloc.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

static int32_t tighter(int32_t a, int32_t b) {
    return a == 0 || (b != 0 && b < a) ? b : a;
}

int32_t iop_default_threads(int32_t cores, int32_t quota_cpus) {
    return tighter(tighter(cores > 0 ? cores : 1, quota_cpus), IOP_MAX_THREADS);
}

int32_t iop_quota_cpus(const char *text) {
    char *rest;
    const int64_t quota = strtoll(text, &rest, 10);
    const int64_t period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? (int32_t)iop_min(iop_ceil_div(quota, period), IOP_MAX_THREADS) : 0;
}

/* Appends the file's first line to `text`, if it has one. */
static void append_line(const char *folder, const char *name, char *text, size_t size) {
    char path[PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    const size_t used = strlen(text);
    if (!fgets(text + used, (int)(size - used), file)) text[used] = '\0';
    (void)fclose(file);
}

int32_t iop_cgroup_cpus(const char *root, const char *path) {
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s%s", root, path);
    int32_t cpus = 0;
    for (;;) {
        char text[128] = "";
        append_line(folder, "cpu.max", text, sizeof text);
        append_line(folder, "cpu.cfs_quota_us", text, sizeof text); /* version 1 keeps the two numbers apart */
        append_line(folder, "cpu.cfs_period_us", text, sizeof text);
        cpus = tighter(cpus, iop_quota_cpus(text));
        char *slash = strrchr(folder, '/');
        if (!slash || slash < folder + strlen(root)) return cpus;
        *slash = '\0';
    }
}

int32_t iop_process_quota_cpus(void) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return 0;
    int32_t cpus = 0;
    char line[1024];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        const char *controllers = strchr(line, ':');
        const char *path = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!path) continue;
        if (path == controllers + 1) cpus = tighter(cpus, iop_cgroup_cpus("/sys/fs/cgroup", path + 1));
        if (strncmp(controllers, ":cpu,", 5) == 0 || strncmp(controllers, ":cpu:", 5) == 0)
            cpus = tighter(cpus, iop_cgroup_cpus("/sys/fs/cgroup/cpu", path + 1));
    }
    (void)fclose(file);
    return cpus;
}

/* With binding on, OpenMP has pinned this thread to one of its places, and the others are no less ours. */
static void add_openmp_places(cpu_set_t *cpus) {
    (void)cpus;
#ifdef _OPENMP
    if (omp_get_proc_bind() == omp_proc_bind_false) return; /* LLVM's runtime lists the first mask even then */
    for (int place = 0; place < omp_get_num_places(); place++) {
        int ids[CPU_SETSIZE];
        const int count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE) continue;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET(ids[i], cpus);
    }
#endif
}

cpu_set_t iop_allowed_cpus(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) {
        for (int64_t cpu = iop_min(CPU_SETSIZE, sysconf(_SC_NPROCESSORS_ONLN)) - 1; cpu >= 0; cpu--)
            CPU_SET(cpu, &cpus);
    }
    add_openmp_places(&cpus);
    return cpus;
}

#ifdef IOP_WITH_HWLOC
static hwloc_topology_t topology; /* loaded once and then only read; NULL if loading failed */

static void load_topology(void) {
    hwloc_topology_t loading;
    if (hwloc_topology_init(&loading) != 0) return;
    hwloc_topology_set_flags(loading, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(loading) == 0)
        topology = loading;
    else
        hwloc_topology_destroy(loading);
}

static hwloc_obj_t next_object(hwloc_const_cpuset_t cpus, hwloc_obj_type_t type, hwloc_obj_t previous) {
    return hwloc_get_next_obj_covering_cpuset_by_type(topology, cpus, type, previous);
}

static int32_t count_objects(hwloc_const_cpuset_t cpus, hwloc_obj_type_t type) {
    int32_t count = 0;
    for (hwloc_obj_t object = next_object(cpus, type, NULL); object; object = next_object(cpus, type, object))
        count++;
    return count;
}

static int64_t cache_bytes(hwloc_const_cpuset_t cpus, hwloc_obj_type_t level) {
    hwloc_obj_t cache = next_object(cpus, level, NULL);
    return cache ? (int64_t)cache->attr->cache.size : 0;
}

static void describe_with_hwloc(const cpu_set_t *allowed, iop_host_info *info) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_topology);
    hwloc_cpuset_t cpus = topology ? hwloc_bitmap_alloc() : NULL;
    if (!cpus) return;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, allowed)) hwloc_bitmap_set(cpus, cpu);
    }
    const int32_t cores = count_objects(cpus, HWLOC_OBJ_CORE);
    if (cores > 0) {
        info->cores = cores;
        info->hardware_threads = count_objects(cpus, HWLOC_OBJ_PU);
    }
    info->numa_nodes = count_objects(cpus, HWLOC_OBJ_NUMANODE);
    info->l1_bytes = cache_bytes(cpus, HWLOC_OBJ_L1CACHE);
    info->l2_bytes = cache_bytes(cpus, HWLOC_OBJ_L2CACHE);
    const hwloc_obj_type_t last = cache_bytes(cpus, HWLOC_OBJ_L3CACHE) ? HWLOC_OBJ_L3CACHE : HWLOC_OBJ_L2CACHE;
    info->last_level_bytes = cache_bytes(cpus, last) * count_objects(cpus, last);
    hwloc_obj_t package = next_object(cpus, HWLOC_OBJ_PACKAGE, NULL);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    if (model) info->cpu_name = model;
    hwloc_bitmap_free(cpus);
}
#endif

iop_host_info iop_read_host(void) {
    iop_host_info info = {.struct_size = sizeof info, .cpu_name = "unknown CPU"};
    const cpu_set_t allowed = iop_allowed_cpus();
    info.cores = (int32_t)iop_max(1, CPU_COUNT(&allowed));
    info.hardware_threads = info.cores;
#ifdef IOP_WITH_HWLOC
    describe_with_hwloc(&allowed, &info);
#endif
    info.default_threads = iop_default_threads(info.cores, iop_process_quota_cpus());
    return info;
}
