/* Case files: one operator call and its expected result, as docs/case-files.md describes them. Everything here works on
 * bytes in memory, and learns the operators from reflect.h. */
#ifndef CASES_CASES_H
#define CASES_CASES_H

#include "call.h"
#include "safetensors.h"

#define CASE_FORMAT_VERSION 1
#define CASE_INPUT_PREFIX "in."
#define CASE_OUTPUT_PREFIX "out."

typedef struct case_file {
    safetensors stored;
    const char *op;
    cJSON *params;
    double tolerance; /* NaN if the file gives none */
} case_file;

/* `bytes` must outlive `file`. Close it whatever the result. */
bool case_open(case_file *file, const void *bytes, size_t size, problem *why);
void case_close(case_file *file);

/* The tensor PREFIX + ARGUMENT, or NULL. */
const stored_tensor *case_tensor(const case_file *file, const char *prefix, const char *argument);

/* Puts the case's call on the device, with its outputs poisoned. */
call case_load_call(const case_file *file, arena *memory);

/* The part of that which sets the scalar arguments and the rotary table. The input tensors must be in place. */
bool case_set_params(const case_file *file, arena *memory, const call *c);

typedef enum case_verdict { CASE_PASSED, CASE_DIFFERS, CASE_REFUSED, CASE_UNSUPPORTED, CASE_UNREADABLE } case_verdict;

typedef struct case_result {
    case_verdict verdict;
    double error; /* the largest difference, in the measure of the tolerance */
    double tolerance;
    char kernel[IOP_KERNEL_NAME_SIZE];
    problem why; /* unless it passed */
} case_result;

/* Runs a case and compares its results. With `packed`, its weights go through iop_pack first. */
case_result case_check(iop_context *ctx, const void *bytes, size_t size, bool packed);

#endif
