#include "recordings.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cases.h"
#include "mapped_file.h"
#include "support/expect.h"

struct recording {
    mapped_file mapped;
    case_file file;
};

static char folder[] = "/tmp/inferop-recording-XXXXXX";

void start_recording(void) {
    if (!mkdtemp(folder)) abort();
    setenv("IOP_RECORD", folder, 1);
    setenv("IOP_RECORD_LIMIT", "1T", 1);
}

static glob_t list_files(void) {
    char pattern[sizeof folder + 2];
    (void)snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

size_t discard_recordings(void) {
    glob_t found = list_files();
    const size_t count = found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

void finish_recording(void) {
    discard_recordings();
    rmdir(folder);
}

recording *take_recording(void) {
    glob_t found = list_files();
    EXPECT(found.gl_pathc == 1, "%zu files were recorded, expected 1", found.gl_pathc);
    recording *saved = calloc(1, sizeof *saved);
    problem why = {0};
    EXPECT(saved && map_file(&saved->mapped, found.gl_pathv[0], &why), "%s", why.text);
    EXPECT(case_open(&saved->file, saved->mapped.bytes, saved->mapped.size, &why), "%s: %s", found.gl_pathv[0],
           why.text);
    globfree(&found);
    discard_recordings();
    return saved;
}

void free_recording(recording *saved) {
    case_close(&saved->file);
    unmap_file(&saved->mapped);
    free(saved);
}

double replay(const recording *saved, iop_context *ctx) {
    const case_result result = case_check(ctx, saved->mapped.bytes, saved->mapped.size, false);
    EXPECT(result.verdict == CASE_PASSED, "on %s: %s", describe_context(ctx).backend, result.why.text);
    return result.error;
}

void expect_recorded(const recording *saved, const char *name, const void *bytes, size_t size) {
    const stored_tensor *tensor = safetensors_find(&saved->file.stored, name);
    EXPECT(tensor, "the file has no %s", name);
    EXPECT(tensor->bytes == size, "%s has %zu bytes, expected %zu", name, tensor->bytes, size);
    assert_memory_equal(tensor->view.data, bytes, size);
}
