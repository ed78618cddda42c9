#include "comm/placement.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/machine.h"
#include "common/tensor_access.h"
#include "error.h"
#include "topology.h"

#define MAX_RANKS 4096

/* A run of CPUs, and one of the ranks that have it. */
typedef struct share {
    const iop_cpu *first, *end;
    int32_t rank, ranks;
} share;

static const iop_cpu *end_of_group(const iop_cpu *first, const iop_cpu *end, iop_level level) {
    const iop_cpu *cpu = first;
    while (cpu < end && cpu->in[level] == first->in[level])
        cpu++;
    return cpu;
}

static int32_t count_groups(const iop_cpu *first, const iop_cpu *end, iop_level level) {
    int32_t count = 0;
    for (; first < end; first = end_of_group(first, end, level))
        count++;
    return count;
}

static const iop_cpu *skip_groups(share s, iop_level level, int32_t count) {
    for (; count > 0; count--)
        s.first = end_of_group(s.first, s.end, level);
    return s.first;
}

/* With more ranks than groups, each group gets one, and each further rank goes where it then has the most cores. */
static share go_to_one_group(share s, iop_level level, int32_t groups) {
    int32_t cores[CPU_SETSIZE], ranks[CPU_SETSIZE];
    const iop_cpu *cpu = s.first;
    for (int32_t group = 0; group < groups; group++) {
        const iop_cpu *end = end_of_group(cpu, s.end, level);
        cores[group] = count_groups(cpu, end, IOP_LEVEL_CORE);
        ranks[group] = 1;
        cpu = end;
    }
    for (int32_t placed = groups; placed < s.ranks; placed++) {
        int32_t best = 0;
        for (int32_t group = 1; group < groups; group++) {
            if (cores[group] * (ranks[best] + 1) > cores[best] * (ranks[group] + 1)) best = group;
        }
        ranks[best]++;
    }
    int32_t group = 0;
    for (; group < groups - 1 && s.rank >= ranks[group]; group++)
        s.rank -= ranks[group];
    return (share){skip_groups(s, level, group), skip_groups(s, level, group + 1), s.rank, ranks[group]};
}

static share divide(share s) {
    for (iop_level level = IOP_LEVEL_SOCKET; level < IOP_LEVELS; level++) {
        const int32_t groups = count_groups(s.first, s.end, level);
        IOP_ASSUME(groups > 0 && s.ranks > 0);
        if (s.ranks <= groups) {
            return (share){skip_groups(s, level, groups * s.rank / s.ranks),
                           skip_groups(s, level, groups * (s.rank + 1) / s.ranks), 0, 1};
        }
        s = go_to_one_group(s, level, groups);
    }
    return s;
}

static bool read_number(const char **text, long *number) {
    if (!isdigit((unsigned char)**text)) return false;
    char *end;
    *number = strtol(*text, &end, 10);
    *text = end;
    return *number < CPU_SETSIZE;
}

static bool parse_list(const char *text, cpu_set_t *set) {
    CPU_ZERO(set);
    for (;; text++) {
        long first, last;
        if (!read_number(&text, &first)) return false;
        last = first;
        if (*text == '-' && (text++, !read_number(&text, &last) || last < first)) return false;
        for (; first <= last; first++)
            CPU_SET(first, set);
        if (*text != ',') return *text == '\0';
    }
}

static void format_list(const cpu_set_t *set, char *text, size_t size) {
    size_t used = 0;
    for (int first = 0; first < CPU_SETSIZE && used < size; first++) {
        if (!CPU_ISSET(first, set)) continue;
        int last = first;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, set))
            last++;
        used += (size_t)snprintf(text + used, size - used, "%s%d", used ? "," : "", first);
        if (last > first && used < size) used += (size_t)snprintf(text + used, size - used, "-%d", last);
        first = last;
    }
}

static iop_status read_cpus(const iop_placement_options *o, cpu_set_t *allowed) {
    if (o->cpus) {
        IOP_REQUIRE(parse_list(o->cpus, allowed), "cpus is \"%.200s\", expected numbers below %d, as in \"0-15,32\"",
                    o->cpus, CPU_SETSIZE);
    } else if (o->topology) {
        memset(allowed, 0xff, sizeof *allowed);
    } else {
        *allowed = iop_allowed_cpus();
    }
    return IOP_OK;
}

static iop_status place_on(const iop_cpu_layout *layout, const iop_placement_options *o, bool binds, iop_placement *p) {
    IOP_REQUIRE(layout->count > 0, "cpus is \"%.200s\", and the machine has none of those", o->cpus ? o->cpus : "");
    const share own = divide((share){layout->cpus, layout->cpus + layout->count, o->rank, o->ranks});
    cpu_set_t cpus, nodes;
    CPU_ZERO(&cpus);
    CPU_ZERO(&nodes);
    for (const iop_cpu *cpu = own.first; cpu < own.end; cpu++) {
        CPU_SET(cpu->number, &cpus);
        if (cpu->in[IOP_LEVEL_NODE] >= 0) CPU_SET(cpu->in[IOP_LEVEL_NODE], &nodes);
    }
    format_list(&cpus, p->cpus, sizeof p->cpus);
    format_list(&nodes, p->nodes, sizeof p->nodes);
    p->cores = count_groups(own.first, own.end, IOP_LEVEL_CORE);
    p->shared = own.ranks > 1;
    const int32_t quota = o->topology ? 0 : iop_process_quota_cpus();
    p->threads = iop_default_threads(p->cores, quota ? (int32_t)iop_max(1, quota / o->ranks) : 0);
    if (!binds) return IOP_OK;
    IOP_TRY(iop_bind_threads(&cpus));
    p->memory_bound = iop_bind_memory(layout, &nodes);
    return IOP_OK;
}

static iop_status place(const iop_placement_options *o, bool binds, iop_placement *placement) {
    IOP_REQUIRE(o->ranks >= 1 && o->ranks <= MAX_RANKS, "ranks is %d, expected 1 to %d", o->ranks, MAX_RANKS);
    IOP_REQUIRE(o->rank >= 0 && o->rank < o->ranks, "rank is %d, expected 0 to %d", o->rank, o->ranks - 1);
    IOP_REQUIRE(!binds || !o->topology, "topology is given, but only this machine can be bound to");
    cpu_set_t allowed;
    IOP_TRY(read_cpus(o, &allowed));
    iop_cpu_layout layout;
    iop_placement found = {.struct_size = sizeof found};
    iop_status status = iop_cpu_layout_read(o->topology, &allowed, &layout);
    if (status == IOP_OK) status = place_on(&layout, o, binds, &found);
    iop_cpu_layout_release(&layout);
    if (status == IOP_OK && placement) iop_struct_write(placement, &found, sizeof found);
    return status;
}

iop_status iop_bind_share(const iop_placement_options *options, iop_placement *placement) {
    return place(options, true, placement);
}

static iop_status read_and_place(const iop_placement_options *theirs, bool binds, iop_placement *placement) {
    iop_placement_options options;
    IOP_TRY(iop_struct_read("options", theirs, &options, sizeof options));
    if (placement || !binds) IOP_TRY(iop_struct_check_output("placement", placement));
    return place(&options, binds, placement);
}

iop_status iop_placement_plan(const iop_placement_options *options, iop_placement *placement) {
    iop_enter("placement_plan");
    return read_and_place(options, false, placement);
}

iop_status iop_placement_bind(const iop_placement_options *options, iop_placement *placement) {
    iop_enter("placement_bind");
    return read_and_place(options, true, placement);
}
