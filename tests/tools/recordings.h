/* The files that a test program records of its own calls. */
#ifndef TEST_RECORDINGS_H
#define TEST_RECORDINGS_H

#include "inferop/inferop.h"

typedef struct recording recording;

/* Points IOP_RECORD at a new folder, before the first context is created; and removes that folder. */
void start_recording(void);
void finish_recording(void);

/* Empties the folder, and returns how many files it held. */
size_t discard_recordings(void);

/* Takes the folder's only file, or fails the test. */
recording *take_recording(void);
void free_recording(recording *saved);

/* Fails the test unless the case passes. Returns its largest error. */
double replay(const recording *saved, iop_context *ctx);

void expect_recorded(const recording *saved, const char *name, const void *bytes, size_t size);

#endif
