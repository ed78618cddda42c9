#include "registry.h"

#include <pthread.h>

#include "common/tensor_access.h"
#include "cpu/cpu.h"
#include "error.h"
#include "isa.h"
#include "reference/reference.h"

#define MAX_BACKENDS 64

typedef struct registration {
    const char *name;
    iop_backend_entry_fn *entry; /* NULL for one of the project's plug-ins until it is loaded */
} registration;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static registration registered[MAX_BACKENDS] = {{"cpu", iop_cpu_backend}, {"reference", iop_reference_backend},
                                                {"cuda", NULL},           {"openblas", NULL},
                                                {"onednn", NULL},         {"ascend", NULL},
                                                {"ascend-stub", NULL},    {"kunlun", NULL},
                                                {"kunlun-stub", NULL}};

/* The name's entry, else the first free one, else NULL. Hold the lock. */
static registration *slot_for(const char *name) {
    for (size_t i = 0; i < MAX_BACKENDS; i++) {
        if (!registered[i].name || strcmp(registered[i].name, name) == 0) return &registered[i];
    }
    return NULL;
}

static iop_status check_name(const char *name) {
    const size_t length = strlen(name);
    IOP_REQUIRE(length > 0 && length <= IOP_MAX_BACKEND_NAME &&
                    strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_") == length,
                "backend is \"%.64s\", expected 1 to %d lower-case letters, digits, '-' or '_'", name,
                IOP_MAX_BACKEND_NAME);
    return IOP_OK;
}

static iop_status check_tables(const iop_backend *backend) {
    const char *name = backend->name;
    IOP_REQUIRE(backend->op_count >= 0 && (backend->ops || backend->op_count == 0), "backend %s has no valid ops",
                name);
    for (int64_t i = 0; i < backend->op_count; i++) {
        const iop_backend_op *op = &backend->ops[i];
        IOP_REQUIRE(op->name, "operator %" PRId64 " of backend %s has no name", i, name);
        IOP_REQUIRE(op->query && op->run, "backend %s lists %s without its query or run", name, op->name);
    }
    const iop_backend_device *device = backend->device;
    IOP_REQUIRE(!device == (backend->device_kind == IOP_DEVICE_HOST),
                "backend %s must have both a device table and a device_kind, or neither", name);
    IOP_REQUIRE(!device ||
                    (device->struct_size >= sizeof *device && device->alloc && device->free && device->copy &&
                     device->stream_create && device->stream_destroy && device->synchronize && device->event_create &&
                     device->event_destroy && device->event_record && device->stream_wait_event &&
                     device->event_elapsed && !device->pinned_alloc == !device->pinned_free),
                "the device table of backend %s lacks a function", name);
    const iop_backend_packer *packer = backend->packer;
    IOP_REQUIRE(!packer || (packer->struct_size >= sizeof *packer && packer->size && packer->pack && packer->unpack),
                "the packer of backend %s lacks a function", name);
    const iop_backend_graphs *graphs = backend->graphs;
    IOP_REQUIRE(!graphs || (device && graphs->struct_size >= sizeof *graphs && graphs->begin && graphs->end &&
                            graphs->launch && graphs->destroy),
                "the graph table of backend %s lacks a function or a device", name);
    const iop_backend_extension *extension = backend->extension;
    IOP_REQUIRE(!extension || (!device && !packer), "backend %s extends cpu, so it can have no device or packer", name);
    IOP_REQUIRE(!extension || (extension->struct_size >= sizeof *extension && extension->reads_weight &&
                               !extension->prepare_weight == !extension->release_weight),
                "the extension of backend %s lacks a function", name);
    return IOP_OK;
}

static iop_status read_table(iop_backend_entry_fn *entry, iop_backend *backend) {
    const uint64_t failures = iop_failure_count();
    const iop_backend *theirs = entry(&iop_host_table);
    if (!theirs) {
        if (iop_failure_count() == failures) iop_fail(IOP_ERR_BACKEND, "the backend's entry returned no table");
        return IOP_ERR_BACKEND;
    }
    IOP_TRY(iop_struct_check_output("backend", theirs));
    *backend = (iop_backend){.struct_size = sizeof *backend};
    iop_struct_write(backend, theirs, theirs->struct_size); /* a newer backend's extra abilities go unused */
    if (backend->abi != IOP_BACKEND_ABI)
        return iop_fail(IOP_ERR_UNSUPPORTED, "backend %.64s was built for ABI %" PRId64 ", expected %d",
                        backend->name ? backend->name : "without a name", backend->abi, IOP_BACKEND_ABI);
    IOP_REQUIRE(backend->name, "the backend has no name");
    IOP_TRY(check_name(backend->name));
    return check_tables(backend);
}

static iop_status remember(const char *name, iop_backend_entry_fn *entry) {
    pthread_mutex_lock(&lock);
    registration *slot = slot_for(name);
    const bool taken = slot && slot->entry && slot->entry != entry;
    if (slot && !taken) *slot = (registration){name, entry};
    pthread_mutex_unlock(&lock);
    IOP_REQUIRE(!taken, "another backend is already named %s", name);
    return slot ? IOP_OK : iop_fail(IOP_ERR_NO_MEMORY, "there are already %d backends", MAX_BACKENDS);
}

iop_status iop_find_backend(const char *name, iop_backend *backend) {
    IOP_TRY(check_name(name));
    pthread_mutex_lock(&lock);
    const registration *slot = slot_for(name);
    iop_backend_entry_fn *entry = slot ? slot->entry : NULL;
    pthread_mutex_unlock(&lock);
    if (!entry) {
        void *address = NULL;
        IOP_TRY(iop_load_symbol("backend", name, "iop_backend_entry", &address));
        memcpy(&entry, &address, sizeof address);
    }
    IOP_TRY(read_table(entry, backend));
    IOP_REQUIRE(strcmp(backend->name, name) == 0, "the plug-in for backend %s calls itself %s", name, backend->name);
    return remember(backend->name, entry);
}

iop_status iop_backend_register(iop_backend_entry_fn *entry) {
    iop_enter("backend_register");
    IOP_REQUIRE(entry, "entry is NULL");
    iop_backend backend;
    IOP_TRY(read_table(entry, &backend));
    return remember(backend.name, entry);
}

const char *iop_backend_name(int32_t index) {
    if (index < 0 || index >= MAX_BACKENDS) return NULL;
    pthread_mutex_lock(&lock);
    const char *name = registered[index].name;
    pthread_mutex_unlock(&lock);
    return name;
}

const char *iop_isa_name(int32_t index) {
    const iop_isa *isa = iop_isa_at(index);
    return isa ? isa->name : NULL;
}
