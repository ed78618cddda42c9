/* The input is a model's folder: the files below, in order, with a form feed between them. */
#include <limits.h>
#include <unistd.h>

#include "checkpoint/checkpoint.h"
#include "repair.h"
#include "target.h"

static const char *const names[] = {"config.json", "model.safetensors.index.json", "a.safetensors",
                                    "model.safetensors"};
static char folder[PATH_MAX / 2];

static const char *path_of(size_t file) {
    static char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, names[file]);
    return path;
}

static void remove_folder(void) {
    for (size_t file = 0; file < COUNT(names); file++)
        unlink(path_of(file));
    rmdir(folder);
}

static void write_file(size_t file, const uint8_t *bytes, size_t size) {
    unlink(path_of(file));
    if (size == 0) return;
    uint8_t *repaired = file >= 2 && bytes[0] == '#' ? repair_safetensors(bytes, size, &size) : NULL;
    FILE *stream = fopen(path_of(file), "wb");
    require(stream && fwrite(repaired ? repaired : bytes, 1, size, stream) == size && fclose(stream) == 0,
            "cannot write a file");
    free(repaired);
}

static void take_everything(checkpoint *source, problem *why) {
    for (const shard *s = source->shards; s; s = s->next) {
        for (const stored_tensor *t = s->stored.tensors; t < s->stored.tensors + s->stored.count; t++) {
            const iop_tensor taken = checkpoint_take(source, t->name, t->view, why);
            if (!failed(why) && t->bytes)
                require((const char *)taken.data >= s->mapped.bytes &&
                            (const char *)taken.data + t->bytes <= s->mapped.bytes + s->mapped.size,
                        "a tensor lies outside its file");
        }
    }
    if (!failed(why)) require(checkpoint_check_all_taken(source, "", why), why->text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!*folder) {
        (void)snprintf(folder, sizeof folder, "%s/inferop-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        require(mkdtemp(folder) && atexit(remove_folder) == 0, "cannot make a folder");
    }
    for (size_t file = 0; file < COUNT(names); file++) {
        const uint8_t *feed = memchr(bytes, '\f', size);
        const size_t length = feed ? (size_t)(feed - bytes) : size;
        write_file(file, bytes, length);
        bytes += length + (feed != NULL);
        size -= length + (feed != NULL);
    }
    static checkpoint source;
    problem why = {0};
    if (checkpoint_open(&source, folder, &why)) take_everything(&source, &why);
    if (failed(&why)) require_one_line(why.text);
    checkpoint_close(&source);
    return 0;
}
