/* A fuzz target, for libFuzzer or for replay.c. */
#ifndef FUZZ_TARGET_H
#define FUZZ_TARGET_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "inferop/inferop.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline void require(int condition, const char *what) {
    if (condition) return;
    (void)fprintf(stderr, "%s\n", what);
    abort();
}

static inline void require_one_line(const char *message) {
    require(*message && !strchr(message, '\n'), "a refusal must explain itself on one line");
}

/* One for the life of the process. */
static inline iop_context *shared_context(void) {
    static iop_context *ctx;
    const iop_context_options options = {.struct_size = sizeof options, .backend = "cpu", .threads = 1};
    require(ctx || iop_context_create(&options, &ctx) == IOP_OK, "cannot create a context");
    return ctx;
}

#endif
