#include "stubs.h"

#include <dlfcn.h>

const char *const stub_backends[] = {"ascend-stub", "kunlun-stub", NULL};
const char *const covered_operators[] = {"ascend-stub/rope",
                                         "ascend-stub/kv_write",
                                         "ascend-stub/norm_rope_cache",
                                         "ascend-stub/attention",
                                         "ascend-stub/merge_attention",
                                         "ascend-stub/mla_preprocess",
                                         "ascend-stub/mla_attention",
                                         "ascend-stub/moe_route",
                                         "ascend-stub/linear",
                                         "ascend-stub/gather_rows",
                                         "ascend-stub/rms_norm",
                                         "ascend-stub/gated_activation",
                                         "ascend-stub/scale_add",
                                         "kunlun-stub/rope",
                                         "kunlun-stub/kv_write",
                                         "kunlun-stub/attention",
                                         "kunlun-stub/linear",
                                         NULL};

iop_status create_on(const char *backend, iop_context **ctx) {
    return iop_context_create(&(iop_context_options){.struct_size = sizeof(iop_context_options), .backend = backend},
                              ctx);
}

void find_function(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    EXPECT(address, "the stub lacks %s", name);
    memcpy(function, &address, sizeof address);
}

stub open_stub(const char *name) {
    const char *slash = strchr(name, '/');
    stub s = {.ascend = name[0] == 'a', .op = slash ? slash + 1 : ""};
    s.backend = stub_backends[!s.ascend];
    s.library = dlopen(s.ascend ? CANN_STUB : XPU_STUB, RTLD_NOW | RTLD_NODELETE);
    EXPECT(s.library, "%s", dlerror());
    find_function(s.library, "iop_stub_fail", &s.fail);
    find_function(s.library, "iop_stub_failed", &s.failed);
    find_function(s.library, "iop_stub_live_objects", &s.live_objects);
    find_function(s.library, "iop_stub_tasks_run", &s.tasks_run);
    s.fail(NULL, 0);
    s.objects_before = s.live_objects();
    EXPECT_OK(create_on(s.backend, &s.ctx));
    return s;
}

void close_stub(stub *s) {
    iop_context_destroy(s->ctx);
    const int64_t left = s->live_objects() - s->objects_before;
    EXPECT(left == 0, "%" PRId64 " objects are left on the device", left);
    dlclose(s->library);
}
