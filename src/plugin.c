/* Finds a plug-in in IOP_PLUGIN_PATH or beside the library, and never in the working directory. */
#include "error.h"
#include "registry.h"

#ifdef IOP_WITH_PLUGINS
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char library_folder[PATH_MAX];

/* Runs at load: the loader's path may be relative to a working directory that the program later leaves. */
__attribute__((constructor)) static void find_library_folder(void) {
    Dl_info library;
    if (dladdr(&iop_host_table, &library) && library.dli_fname && realpath(library.dli_fname, library_folder))
        *strrchr(library_folder, '/') = '\0';
    else
        library_folder[0] = '\0';
}

static bool found_in(const char *folder, size_t folder_length, const char *name, char path[PATH_MAX]) {
    if (folder[0] != '/' || folder_length >= PATH_MAX) return false;
    const int length = snprintf(path, PATH_MAX, "%.*s/libinferop-%s.so", (int)folder_length, folder, name);
    return length < PATH_MAX && access(path, F_OK) == 0;
}

static bool find_file(const char *name, char path[PATH_MAX]) {
    for (const char *folder = secure_getenv("IOP_PLUGIN_PATH"); folder && *folder;) {
        const size_t length = strcspn(folder, ":");
        if (found_in(folder, length, name, path)) return true;
        folder += length + (folder[length] == ':');
    }
    return found_in(library_folder, strlen(library_folder), name, path);
}

/* What the build lacked for one of the project's own plug-ins, as the end of a message. */
static const char *why_not_built(const char *name) {
#define SKIPPED(plugin, reason) {plugin, "; when this library was built, " reason},
    static const struct {
        const char *name, *why;
    } skipped[] = {
#include "skipped_plugins.inc"
        {NULL, NULL}};
    for (size_t i = 0; skipped[i].name; i++)
        if (strcmp(name, skipped[i].name) == 0) return skipped[i].why;
    return "";
}

iop_status iop_load_symbol(const char *kind, const char *name, const char *symbol, void **address) {
    char path[PATH_MAX];
    if (!find_file(name, path))
        return iop_fail(IOP_ERR_NOT_FOUND,
                        "%s %s is not built in, and libinferop-%s.so is neither in %s nor in an absolute folder "
                        "of IOP_PLUGIN_PATH%s",
                        kind, name, name, library_folder, why_not_built(name));
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin) return iop_fail(IOP_ERR_NOT_FOUND, "%s %s cannot be loaded: %s", kind, name, dlerror());
    *address = dlsym(plugin, symbol);
    if (*address) return IOP_OK;
    dlclose(plugin);
    return iop_fail(IOP_ERR_NOT_FOUND, "%s does not export %s", path, symbol);
}
#else
iop_status iop_load_symbol(const char *kind, const char *name, const char *symbol, void **address) {
    (void)symbol, (void)address;
    return iop_fail(IOP_ERR_NOT_FOUND, "%s %s is not built in, and a static library loads no plug-ins", kind, name);
}
#endif
