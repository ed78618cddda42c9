/* The input is a case file, which is read and run. */
#include "cases.h"
#include "repair.h"
#include "target.h"

static void check(const uint8_t *bytes, size_t size) {
    const case_result result = case_check(shared_context(), bytes, size, size % 2);
    if (result.verdict != CASE_PASSED) require_one_line(result.why.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check(bytes, size);
    uint8_t *repaired = repair_safetensors(bytes, size, &size);
    if (repaired) check(repaired, size);
    free(repaired);
    return 0;
}
