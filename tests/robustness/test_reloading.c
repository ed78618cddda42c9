/* A program that is not linked to the library loads it, runs it on threads and unloads it, again and again. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "inferop/inferop.h"

enum { SIZE = 256, ROUNDS = 30 };

#define FIND(function)                                                                                                 \
    __typeof__(function) *found_##function;                                                                            \
    memcpy(&found_##function, &(void *){dlsym(library, #function)}, sizeof found_##function)

static int multiplies_ones(void *library) {
    static float ones[SIZE * SIZE], out[SIZE * SIZE];
    FIND(iop_context_create);
    FIND(iop_context_destroy);
    FIND(iop_tensor_2d);
    FIND(iop_linear);
    for (int i = 0; i < SIZE * SIZE; i++) {
        ones[i] = 1;
        out[i] = 0;
    }
    const iop_context_options options = {.struct_size = sizeof options, .threads = 3};
    const iop_tensor matrix = found_iop_tensor_2d(ones, IOP_F32, SIZE, SIZE);
    const iop_linear_args a = {
        .struct_size = sizeof a, .x = matrix, .weight = matrix, .out = found_iop_tensor_2d(out, IOP_F32, SIZE, SIZE)};
    iop_context *ctx = NULL;
    int right = found_iop_context_create(&options, &ctx) == IOP_OK && found_iop_linear(ctx, &a, NULL) == IOP_OK;
    found_iop_context_destroy(ctx);
    for (int i = 0; i < SIZE * SIZE; i++)
        right &= out[i] == SIZE;
    return right;
}

static int same_handlers(const struct sigaction *before) {
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != before[number].sa_handler) return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    struct sigaction before[SIGSYS] = {0};
    for (int number = 1; number < SIGSYS; number++)
        sigaction(number, NULL, &before[number]);
    for (int round = 0; round < ROUNDS; round++) {
        void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
        /* Loading a library that was linked with -ffast-math would flush this to zero. */
        volatile float smallest = 0x1p-149f;
        const char *fault = !library                    ? "cannot load the library"
                            : !multiplies_ones(library) ? "the product is wrong"
                            : dlclose(library) != 0     ? "cannot unload the library"
                            : !same_handlers(before)    ? "a signal's handler changed"
                            : smallest * 2 == 0         ? "subnormal numbers are flushed"
                                                        : NULL;
        if (fault) {
            (void)fprintf(stderr, "round %d: %s\n", round, fault);
            return 1;
        }
    }
    return 0;
}
