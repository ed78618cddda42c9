/* Kernels that compute nothing, and count what they were asked to do. They keep the real tables' tile sizes, so the
 * drivers cut their work as they would on that instruction set, whether or not this CPU has it. */
#ifndef TEST_COUNTING_KERNELS_H
#define TEST_COUNTING_KERNELS_H

#include <stdint.h>

struct iop_cpu;

typedef struct tally {
    double work; /* in the bytes of runner.h: a product's b and its multiply-adds, or one for any other value */
    double multiply_adds;
} tally;

/* Only grows. The kernels must all be called on one thread. */
extern tally counted;

/* A kernel that is added to a table needs its counter here. */
void use_counting_kernels(struct iop_cpu *cpu, uint32_t features);

#endif
