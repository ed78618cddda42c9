/* Repeats calls that ours.py describes, and gives it the costs and probes of `inferop bench`. Each function returns
 * NULL, or why it failed. */
#include <string.h>

#include "cases.h"
#include "measure.h"

#define EXPORT __attribute__((visibility("default")))
#define MOST_CALLS 256

/* What a call's limit is made of. */
enum { BYTES, FLOAT_PRODUCTS, INTEGER_PRODUCTS, RESOURCES };

EXPORT const char *side_open(const char **isa);
EXPORT const char *side_begin_row(int32_t threads, bool keep_weights);
EXPORT const char *side_pack(const iop_tensor *codes, const iop_tensor *scales, int64_t count, int32_t format,
                             int64_t group_size, iop_tensor *handle);
EXPORT const char *side_add_call(const char *op, const char *params, const char *const *names,
                                 const iop_tensor *tensors, int64_t count);
EXPORT const char *side_describe(double amounts[RESOURCES], double *copies_to_fill);
EXPORT const char *side_run(int64_t count);
EXPORT const char *side_probe(int32_t resource, double rates[PROBE_MAX_VARIANTS], int32_t *count);

static problem why;
static probes machine;
static arena weights = {.why = &why}, row = {.why = &why};
static call *calls;
static size_t call_count, next_call;
static iop_exec exec;
static cost work;

static const char *outcome(void) {
    const bool trouble = failed(&why);
    why.status = IOP_OK;
    return trouble ? why.text : NULL;
}

const char *side_open(const char **isa) {
    if (!succeeded(&why, iop_context_create(NULL, &row.ctx))) return outcome();
    weights.ctx = row.ctx;
    *isa = describe_context(row.ctx).isa;
    return probes_create(&machine, row.ctx) ? NULL : machine.why.text;
}

const char *side_begin_row(int32_t threads, bool keep_weights) {
    arena_release(&row);
    if (!keep_weights) arena_release(&weights);
    calls = arena_host(&row, MOST_CALLS, sizeof *calls);
    call_count = next_call = 0;
    machine.threads = threads;
    succeeded(&why, iop_context_set_threads(row.ctx, threads));
    return outcome();
}

/* Several matrices are stacked. */
const char *side_pack(const iop_tensor *codes, const iop_tensor *scales, int64_t count, int32_t format,
                      int64_t group_size, iop_tensor *handle) {
    iop_weight_part *parts = arena_host(&row, (size_t)count, sizeof *parts);
    for (int64_t i = 0; parts && i < count; i++)
        parts[i] = (iop_weight_part){.struct_size = sizeof *parts, .weight = codes[i], .scale = scales[i]};
    *handle = arena_pack(&weights, (iop_pack_args){.parts = parts,
                                                   .part_count = count,
                                                   .stack = count > 1 ? count : 0,
                                                   .scale_block = {group_size > 0, group_size},
                                                   .format = format});
    return outcome();
}

static bool set_arguments(const call *c, const char *params, const char *const *names, const iop_tensor *tensors,
                          int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        iop_tensor *field = call_find(c, names[i]);
        if (!field) return FAIL(&why, "%s has no argument \"%s\"", c->op->name, names[i]);
        *field = tensors[i];
    }
    const case_file file = {.params = json_parse_object(params, strlen(params), &why)};
    const bool done = file.params && case_set_params(&file, &row, c);
    cJSON_Delete(file.params);
    return done;
}

/* `params` is JSON, as in a case file. */
const char *side_add_call(const char *op, const char *params, const char *const *names, const iop_tensor *tensors,
                          int64_t count) {
    const iop_operator *found = iop_operator_find(op);
    if (!found) return "no such operator";
    if (call_count == MOST_CALLS) return "too many copies";
    const call c = call_create(&row, found, NULL);
    if (!c.args || !set_arguments(&c, params, names, tensors, count)) return outcome();
    if (call_count == 0 && call_prepare(&row, &c, &exec)) work = call_cost(&row, &c);
    if (!failed(&why)) calls[call_count++] = c;
    return outcome();
}

/* Of the first call. */
const char *side_describe(double amounts[RESOURCES], double *copies_to_fill) {
    amounts[BYTES] = moved_bytes(&work);
    amounts[FLOAT_PRODUCTS] = work.operations;
    amounts[INTEGER_PRODUCTS] = work.integer_operations;
    *copies_to_fill = (double)machine.rotation_bytes / touched_bytes(&work);
    return NULL;
}

const char *side_run(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const call *c = &calls[next_call];
        if (!succeeded(&why, iop_operator_run(row.ctx, c->op, c->args, &exec))) break;
        if (++next_call == call_count) next_call = 0;
    }
    return outcome();
}

const char *side_probe(int32_t resource, double rates[PROBE_MAX_VARIANTS], int32_t *count) {
    const probe_kind kinds[RESOURCES] = {memory_probe(&work), float_probe(&work), PROBE_INTEGER_PEAK};
    *count = probes_run(&machine, kinds[resource], call_count * (size_t)touched_bytes(&work), rates);
    return NULL;
}
