#include "case_paths.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <string.h>

static int compare_entries(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Returns whether the entry was visited. */
static bool visit_entry(FTS *tree, FTSENT *entry, case_path_fn *visit, void *user) {
    const bool named = entry->fts_level == FTS_ROOTLEVEL;
    if (!named && entry->fts_name[0] == '.') {
        fts_set(tree, entry, FTS_SKIP);
        return false;
    }
    switch (entry->fts_info) {
    case FTS_D:
    case FTS_DP:
    case FTS_DC: return false;
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS: visit(user, entry->fts_path, strerror(entry->fts_errno)); return true;
    default:
        if (!named && fnmatch("*.safetensors", entry->fts_name, FNM_CASEFOLD) != 0) return false;
        visit(user, entry->fts_path, NULL);
        return true;
    }
}

void visit_case_paths(const char *path, case_path_fn *visit, void *user) {
    char *const roots[] = {(char *)path, NULL};
    FTS *tree = fts_open(roots, FTS_LOGICAL, compare_entries);
    if (!tree) {
        visit(user, path, strerror(errno));
        return;
    }
    bool any = false;
    for (FTSENT *entry; (entry = fts_read(tree));)
        any |= visit_entry(tree, entry, visit, user);
    fts_close(tree);
    if (!any) visit(user, path, "the folder holds no .safetensors file");
}
