/* Case files: one operator call and its expected result, as docs/case-files.md describes them. Everything here works on
 * bytes in memory, and learns the operators from reflect.h. */
#ifndef CASES_CASES_H
#define CASES_CASES_H

#include "call.h"
#include "format.h"
#include "safetensors.h"

/* Of what a replay makes although the file does not hold it. */
#define CASE_MAX_TABLE_VALUES 0x1p28
#define CASE_MAX_OUTPUT_VALUES 0x1p30

typedef struct case_file {
    safetensors stored;
    const char *op;
    cJSON *params;
    double tolerance;   /* NaN if the file gives none */
    bool rounding_step; /* a result may also be one step of its type away */
    bool packed;        /* the call's weights were */
} case_file;

/* `bytes` must outlive `file`. Close it whatever the result. */
bool case_open(case_file *file, const void *bytes, size_t size, problem *why);
void case_close(case_file *file);

/* The tensor PREFIX + ARGUMENT, or NULL. */
const stored_tensor *case_tensor(const case_file *file, const char *prefix, const char *argument);

/* Puts the case's call on the device, with its outputs poisoned. A weight that is stored in parts becomes a handle,
 * which borrows them unless `packed`. */
call case_load_call(const case_file *file, arena *memory, bool packed);

/* Two steps of that. The other input tensors must be in place; `part_tensors` counts those with a number. */
bool case_set_params(const case_file *file, arena *memory, const call *c);
bool case_load_parts(const case_file *file, arena *memory, const call *c, bool packed, size_t part_tensors);

/* A number if `count` is 1, else a list of them; and one of the argument's choices. */
bool case_read_integers(const char *name, int32_t count, const cJSON *value, int64_t *field, problem *why);
bool case_read_enum(const iop_arg *arg, const cJSON *value, int32_t *field, problem *why);

typedef enum case_verdict { CASE_PASSED, CASE_DIFFERS, CASE_REFUSED, CASE_UNSUPPORTED, CASE_UNREADABLE } case_verdict;

typedef struct case_result {
    case_verdict verdict;
    double error; /* the largest difference, in the measure of the tolerance */
    double tolerance;
    char kernel[IOP_KERNEL_NAME_SIZE];
    problem why; /* unless it passed */
} case_result;

/* Runs a case and compares its results. With `packed`, or if the file says so, its weights are packed first. */
case_result case_check(iop_context *ctx, const void *bytes, size_t size, bool packed);

#endif
