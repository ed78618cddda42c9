/* `inferop bench --compare`: two files of results, side by side. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench_report.h"
#include "mapped_file.h"
#include "text.h"

static double number_of(const cJSON *row, const char *key) {
    return cJSON_GetNumberValue(iop_json_member(row, key));
}

static const char *name_of(const cJSON *row) {
    return cJSON_GetStringValue(iop_json_member(row, "name"));
}

static bool check_rows(const cJSON *rows, problem *why) {
    if (!cJSON_IsArray(rows)) return json_refuse(why, "the JSON", rows, "the array that bench --json prints");
    for (const cJSON *row = rows->child; row; row = row->next) {
        const double seconds = number_of(row, "seconds"), limit = number_of(row, "limit_seconds");
        if (!name_of(row) || !(seconds > 0 && limit >= 0 && isfinite(seconds + limit)))
            return json_refuse(why, "a row", row, "a name, and times in seconds and limit_seconds");
    }
    return true;
}

/* For cJSON_Delete, whatever `why` holds afterwards. */
static cJSON *read_results(const char *path, problem *why) {
    mapped_file file;
    cJSON *rows = map_file(&file, path, why) ? json_parse(file.bytes, file.size, why) : NULL;
    if (rows) check_rows(rows, why);
    unmap_file(&file);
    problem_locate(why, path);
    return rows;
}

static const cJSON *find_row(const cJSON *rows, const char *name) {
    const cJSON *row = rows->child;
    while (row && strcmp(name_of(row), name) != 0)
        row = row->next;
    return row;
}

static int widest_name(const cJSON *rows, int width) {
    for (const cJSON *row = rows->child; row; row = row->next)
        width = (int)fmax(width, fmin((double)strlen(name_of(row)), 100));
    return width;
}

static void print_name(const cJSON *row, int width) {
    print_text(stdout, name_of(row));
    printf("%*s", (int)fmax(0, width - (double)strlen(name_of(row))), "");
}

static void print_times(const cJSON *row) {
    const double seconds = number_of(row, "seconds");
    printf(" %11.2f %6.0f%%", seconds * 1e6, 100 * number_of(row, "limit_seconds") / seconds);
}

static bool print_comparison(const cJSON *first, const cJSON *second, problem *why) {
    const cJSON *common = first->child;
    while (common && !find_row(second, name_of(common)))
        common = common->next;
    if (!common) return FAIL(why, "the two files have no workload in common");

    const int width = widest_name(first, widest_name(second, (int)strlen("workload")));
    speedups ratios = {0};
    printf("%-*s %11s %7s %11s %7s %9s\n", width, "workload", "A us", "share", "B us", "share", "speed-up");
    for (const cJSON *a = first->child; a; a = a->next) {
        const cJSON *b = find_row(second, name_of(a));
        print_name(a, width);
        if (!b) {
            puts(" only in A");
            continue;
        }
        print_times(a);
        print_times(b);
        printf(" %8.2fx\n", add_speedup(&ratios, number_of(b, "seconds"), number_of(a, "seconds")));
    }
    for (const cJSON *b = second->child; b; b = b->next) {
        if (find_row(first, name_of(b))) continue;
        print_name(b, width);
        puts(" only in B");
    }
    print_mean_speedup(stdout, &ratios, "B", "A");
    return true;
}

int run_compare(iop_context *ctx, const request *r, problem *why) {
    (void)ctx;
    cJSON *first = read_results(r->operands[0], why);
    cJSON *second = failed(why) ? NULL : read_results(r->operands[1], why);
    int code = EXIT_UNREADABLE;
    if (first && second && !failed(why)) code = print_comparison(first, second, why) ? EXIT_SUCCESS : EXIT_FAILURE;
    cJSON_Delete(first);
    cJSON_Delete(second);
    return code;
}
