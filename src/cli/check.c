/* `inferop check` */
#include <stdio.h>
#include <stdlib.h>

#include "case_paths.h"
#include "cases.h"
#include "commands.h"
#include "mapped_file.h"
#include "text.h"

typedef struct tally {
    iop_context *ctx;
    bool packed;
    int verdicts[CASE_UNREADABLE + 1];
} tally;

static void print_result(const char *path, const case_result *result) {
    static const char *const labels[] = {[CASE_PASSED] = "pass",
                                         [CASE_DIFFERS] = "FAIL",
                                         [CASE_REFUSED] = "REFUSED",
                                         [CASE_UNSUPPORTED] = "unsupported",
                                         [CASE_UNREADABLE] = "UNREADABLE"};
    printf("%-11s ", labels[result->verdict]);
    print_text(stdout, path);
    fputs(": ", stdout);
    if (result->verdict == CASE_PASSED) {
        printf("error %.2g of %.2g allowed", result->error, result->tolerance);
    } else {
        print_text(stdout, result->why.text);
    }
    if (*result->kernel) printf(" [%s]", result->kernel);
    putchar('\n');
    fflush(stdout); /* so that a crash shows which case came last */
}

static void check_path(void *user, const char *path, const char *trouble) {
    tally *total = user;
    case_result result = {.verdict = CASE_UNREADABLE};
    mapped_file file;
    if (trouble) {
        problem_record(&result.why, IOP_ERR_INVALID, "%s", trouble);
    } else if (map_file(&file, path, &result.why)) {
        result = case_check(total->ctx, file.bytes, file.size, total->packed);
        unmap_file(&file);
    }
    total->verdicts[result.verdict]++;
    print_result(path, &result);
}

int run_check(iop_context *ctx, const request *r, problem *why) {
    tally total = {.ctx = ctx, .packed = r->packed};
    for (int i = 0; i < r->operand_count; i++)
        visit_case_paths(r->operands[i], check_path, &total);

    const int *count = total.verdicts, wrong = count[CASE_DIFFERS] + count[CASE_REFUSED];
    const iop_context_info info = describe_context(ctx);
    fprintf(stderr, "%d passed, %d failed, %d unsupported, %d unreadable on %s%s%s\n", count[CASE_PASSED], wrong,
            count[CASE_UNSUPPORTED], count[CASE_UNREADABLE], info.backend, *info.isa ? " with " : "", info.isa);
    if (count[CASE_UNREADABLE] > 0) return EXIT_UNREADABLE;
    if (wrong > 0 || (count[CASE_UNSUPPORTED] > 0 && !r->allow_unsupported)) return EXIT_FAILURE;
    return count[CASE_PASSED] > 0 || FAIL(why, "no case ran") ? EXIT_SUCCESS : EXIT_FAILURE;
}
