/* A call of moe_experts reads only some of its weights, so one copy of them can serve several calls of a rotation. */
#ifndef BENCH_REROUTE_H
#define BENCH_REROUTE_H

#include "call.h"

/* How many calls like this one can share its weights with no expert in common; 1 for any other operator. */
size_t disjoint_routings(arena *memory, const call *c);

/* The same call on other experts. `index` is from 1, and below disjoint_routings. */
call reroute(arena *memory, const call *c, size_t index);

#endif
