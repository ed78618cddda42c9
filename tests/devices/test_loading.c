/* The backends ascend and kunlun themselves, given pretend installations whose libraries are the stubs. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vendor_calls.h"

static char root[PATH_MAX / 2];

/* Valid until the next call. */
static char *in_root(const char *name) {
    static char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    return path;
}

static void install(const char *name, const char *library) {
    char *path = in_root(name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    assert_int_equal(symlink(library, path), 0);
}

static iop_status create_with(const char *backend, const char *variable, const char *folder, iop_context **ctx) {
    assert_int_equal(setenv(variable, in_root(folder), 1), 0);
    return create_on(backend, ctx);
}

static void expect_working(const test_env *env, const char *name, iop_context *ctx) {
    stub s = open_stub(name);
    test_call call;
    vendor_call(&call, &s, 1, true);
    EXPECT_OK(compare_with_reference(&call, env->reference, ctx, MATCH_TOLERANCE));
    iop_context_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_context_get_info(ctx, &info));
    assert_non_null(strstr(info.device_name, "has run only against a stub"));
    call_free(&call);
    iop_context_destroy(ctx);
    iop_context_destroy(s.ctx);
}

static void ascend_names_what_is_missing_and_then_loads(const test_env *env) {
    const char *home = "ASCEND_HOME_PATH";
    iop_context *ctx;
    assert_int_equal(setenv(home, "relative", 1), 0);
    EXPECT_REFUSED(create_on("ascend", &ctx), IOP_ERR_INVALID, home, "absolute");
    EXPECT_REFUSED(create_with("ascend", home, "new", &ctx), IOP_ERR_NOT_FOUND, "new/lib64/libascendcl.so", home,
                   "only against a stub");
    install("new/lib64/libacl_rt.so", CANN_STUB);
    EXPECT_REFUSED(create_on("ascend", &ctx), IOP_ERR_NOT_FOUND, "libnnopbase.so");
    install("new/lib64/libnnopbase.so", CANN_STUB);
    EXPECT_REFUSED(create_on("ascend", &ctx), IOP_ERR_NOT_FOUND, "libopapi.so");
    install("new/lib64/libopapi_transformer.so", CANN_STUB);

    install("old/lib64/libascendcl.so", LACKING_CANN);
    install("old/lib64/libnnopbase.so", LACKING_CANN);
    install("old/lib64/libopapi.so", LACKING_CANN);
    EXPECT_REFUSED(create_with("ascend", home, "old", &ctx), IOP_ERR_NOT_FOUND, "needs aclnnMlaProlog,");
    EXPECT_OK(create_with("ascend", home, "new", &ctx));
    expect_working(env, "ascend-stub/attention", ctx);
}

/* The shim is looked for beside the plug-in's real file, so that is copied. */
static void copy_kunlun_plugin(void) {
    const int from = open(KUNLUN_PLUGIN, O_RDONLY),
              to = open(in_root("libinferop-kunlun.so"), O_WRONLY | O_CREAT, 0700);
    assert_true(from >= 0 && to >= 0 && sendfile(to, from, NULL, INT32_MAX) > 0);
    close(from);
    close(to);
    assert_int_equal(setenv("IOP_PLUGIN_PATH", root, 1), 0);
}

static void kunlun_names_what_is_missing_and_then_loads(const test_env *env) {
    const char *home = "IOP_XRE_PATH";
    iop_context *ctx;
    copy_kunlun_plugin();
    EXPECT_REFUSED(create_with("kunlun", home, "old", &ctx), IOP_ERR_NOT_FOUND, "old/so/libxpurt.so", home,
                   "only against a stub");
    install("old/so/libxpurt.so", LACKING_XPU);
    EXPECT_REFUSED(create_on("kunlun", &ctx), IOP_ERR_NOT_FOUND, "libiop-xpu-shim.so");
    install("libiop-xpu-shim.so", LACKING_XPU);
    EXPECT_REFUSED(create_on("kunlun", &ctx), IOP_ERR_NOT_FOUND, "needs xpu_wait,");
    install("new/so/libxpurt.so", XPU_STUB);
    EXPECT_OK(create_with("kunlun", home, "new", &ctx));
    expect_working(env, "kunlun-stub/attention", ctx);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(int argc, char **argv) {
    char name[] = "installations-XXXXXX";
    char *made = mkdtemp(name) ? realpath(name, NULL) : NULL;
    if (!made) return EXIT_FAILURE;
    (void)snprintf(root, sizeof root, "%s", made);
    free(made);
    ADD_TEST(ascend_names_what_is_missing_and_then_loads, ON_REFERENCE);
    ADD_TEST(kunlun_names_what_is_missing_and_then_loads, ON_REFERENCE);
    const int status = suite_run(argc, argv);
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 ? status : EXIT_FAILURE;
}
