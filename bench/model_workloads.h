/* Workloads with the shapes of one model. */
#ifndef BENCH_MODEL_WORKLOADS_H
#define BENCH_MODEL_WORKLOADS_H

#include "workloads.h"

typedef struct workload_list {
    const workload *items;
    size_t count;
} workload_list;

/* From the text of a config.json. The list lives in the arena, and is empty after a failure. */
workload_list model_workloads(const char *json, size_t size, arena *memory);

#endif
