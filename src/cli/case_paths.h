/* Finds the case files that a command line names. */
#ifndef CLI_CASE_PATHS_H
#define CLI_CASE_PATHS_H

#include "problem.h"

/* `trouble` is NULL, or why the path cannot be read. */
typedef void case_path_fn(void *user, const char *path, const char *trouble);

/* Visits `path` or, for a folder, each *.safetensors file below it in order of name. Links are followed and hidden
 * entries skipped. A folder without any such file is visited as trouble. */
void visit_case_paths(const char *path, case_path_fn *visit, void *user);

#endif
