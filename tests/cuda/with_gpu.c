/* with_gpu PROGRAM ARGUMENT...: runs the program, or reports a skipped test if there is no GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu_suite.h"

int main(int argc, char **argv) {
    if (argc < 2) return EXIT_FAILURE;
    open_contexts();
    iop_context_destroy(gpu);
    execv(argv[1], argv + 1);
    perror(argv[1]);
    return EXIT_FAILURE;
}
