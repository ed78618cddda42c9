#include "accelerator/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "accelerator/vendor.h"

static char plugin_folder[PATH_MAX];

/* Runs at load, while a relative path still means what it meant to the loader. */
__attribute__((constructor)) static void find_plugin_folder(void) {
    Dl_info plugin;
    char *slash = dladdr(plugin_folder, &plugin) && realpath(plugin.dli_fname, plugin_folder)
                      ? strrchr(plugin_folder, '/')
                      : plugin_folder;
    *slash = '\0';
}

/* A runtime that has started threads cannot be unloaded. */
static bool try_open(acc_libraries *libraries, const char *path) {
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle) libraries->handles[libraries->count++] = handle;
    return handle;
}

static iop_status report_missing(const acc_libraries *libraries, const char *reason, const char *variable) {
    return libraries->host->fail(IOP_ERR_NOT_FOUND, "backend %s, which has run only against a stub, needs %s%s%s",
                                 acc_backend_name, reason, *variable ? "; see " : "", variable);
}

iop_status acc_open_installed(acc_libraries *libraries, const char *variable, const char *folder,
                              const char *const *files) {
    const char *home = secure_getenv(variable);
    const bool given = home && *home;
    if (given && (home[0] != '/' || strlen(home) > PATH_MAX / 2))
        return libraries->host->fail(IOP_ERR_INVALID, "%s is \"%.64s\", expected an absolute path", variable, home);
    char path[PATH_MAX], reason[256] = "";
    const int before = libraries->count;
    for (; *files; files++) {
        if (given) (void)snprintf(path, sizeof path, "%s/%s/%s", home, folder, *files);
        if (!try_open(libraries, given ? path : *files) && !*reason)
            (void)snprintf(reason, sizeof reason, "%s", dlerror());
    }
    return libraries->count > before ? IOP_OK : report_missing(libraries, reason, variable);
}

iop_status acc_open_beside_plugin(acc_libraries *libraries, const char *file) {
    char path[PATH_MAX + NAME_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", plugin_folder, file);
    return try_open(libraries, path) ? IOP_OK : report_missing(libraries, dlerror(), "");
}

iop_status acc_find_symbols(const acc_libraries *libraries, const acc_symbol *symbols, size_t count, void *table) {
    for (const acc_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
        void *address = NULL;
        for (int i = 0; i < libraries->count && !address; i++)
            address = dlsym(libraries->handles[i], symbol->name);
        if (!address)
            return libraries->host->fail(IOP_ERR_NOT_FOUND, "backend %s needs %s, which its vendor's libraries lack",
                                         acc_backend_name, symbol->name);
        memcpy((char *)table + symbol->offset, &address, sizeof address);
    }
    return IOP_OK;
}

void acc_close_libraries(acc_libraries *libraries) {
    while (libraries->count > 0)
        dlclose(libraries->handles[--libraries->count]);
}
