/* The state of a context, which a vendor's own state begins with. */
#ifndef IOP_ACCELERATOR_DEVICE_H
#define IOP_ACCELERATOR_DEVICE_H

#include <pthread.h>

#include "accelerator/library.h"
#include "accelerator/vendor.h"

/* The host waits only if it is this many attention calls ahead of the device. */
enum { ACC_STAGING_BUFFERS = 128 };

typedef enum acc_fault {
    ACC_NO_FAULT,
    ACC_BAD_POSITION,
    ACC_BAD_SLOT,
    ACC_BAD_BLOCK,
    ACC_BAD_KEY_ROW,
    ACC_BAD_ID
} acc_fault;

/* Pinned memory that a queued copy reads. */
typedef struct acc_staging {
    void *memory;
    size_t size;
    void *event;
    bool recorded;
} acc_staging;

struct acc_device {
    const iop_host *host;
    const acc_vendor *vendor;
    acc_libraries libraries;
    int32_t index;
    char name[128];
    void *fault; /* on the device: the latest acc_fault, as i32 */
    pthread_mutex_t staging_lock;
    size_t next_staging;
    acc_staging staging[ACC_STAGING_BUFFERS];
};

/* For iop_backend. */
iop_status acc_create(const iop_host *host, const iop_context_options *options, const acc_vendor *vendor,
                      iop_backend_instance *instance);
void acc_destroy(void *state);

/* Once the vendor's runtime works. `product` goes into the device's name. */
iop_status acc_start_device(acc_device *device, int64_t device_count, const char *product);

/* For iop_backend_device: waits, and then reports a bad index. */
iop_status acc_synchronize(void *state, void *stream);

/* Whether a copy's pointers lie on the sides that its kind says. */
iop_status acc_check_copy(acc_device *device, const void *destination, const void *source, int32_t kind);

iop_status acc_copy_and_wait(acc_device *device, void *destination, const void *source, size_t bytes, int32_t kind,
                             void *stream);

/* Hold staging_lock from taking a buffer until its last use. Sending queues its first bytes to the device. */
iop_status acc_take_staging(acc_device *device, size_t bytes, acc_staging **taken);
iop_status acc_send_staging(acc_device *device, acc_staging *staging, void *destination, size_t bytes, void *stream);

#endif
