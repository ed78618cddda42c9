#include "checkpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "arena.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

/* For free(); NULL after a failure. */
static char *join_path(const char *folder, const char *name, problem *why) {
    char *path = NULL;
    if (asprintf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name) >= 0) return path;
    problem_record(why, IOP_ERR_NO_MEMORY, "out of memory");
    return NULL;
}

/* A broken link counts, so that opening it names it. */
static bool folder_has(const char *folder, const char *name, problem *why) {
    char *path = join_path(folder, name, why);
    struct stat status;
    const bool found = path && lstat(path, &status) == 0;
    free(path);
    return found;
}

/* Opens each file once, however often it is asked for. */
static const shard *open_shard(checkpoint *source, const char *name, problem *why) {
    char *path = join_path(source->folder, name, why);
    if (!path) return NULL;
    shard *s = source->shards;
    while (s && strcmp(s->path, path) != 0)
        s = s->next;
    if (s || !(s = calloc(1, sizeof *s))) {
        if (!s) problem_record(why, IOP_ERR_NO_MEMORY, "out of memory");
        free(path);
        return s;
    }
    *s = (shard){.next = source->shards, .path = path};
    source->shards = s;
    if (map_file(&s->mapped, path, why) && safetensors_open(&s->stored, s->mapped.bytes, s->mapped.size, why)) {
        s->taken = calloc(s->stored.count + 1, sizeof *s->taken);
        if (!s->taken) problem_record(why, IOP_ERR_NO_MEMORY, "out of memory");
    }
    return problem_locate(why, path) ? s : NULL;
}

static const stored_tensor *find_tensor(const checkpoint *source, const char *name, const shard **holder) {
    for (*holder = source->shards; *holder; *holder = (*holder)->next) {
        const stored_tensor *tensor = safetensors_find(&(*holder)->stored, name);
        if (tensor) return tensor;
    }
    return NULL;
}

static bool check_weight_map(const cJSON *map, problem *why) {
    if (!map || !cJSON_IsObject(map) || !map->child)
        return json_refuse(why, "weight_map", map, "tensors' names and files");
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        if (!cJSON_IsString(entry) || strchr(entry->valuestring, '/')) {
            return json_refuse(why, entry->string, entry, "the name of a file in the same folder");
        }
    }
    return true;
}

static bool open_listed_shards(checkpoint *source, const cJSON *map, problem *why) {
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        const shard *s = open_shard(source, entry->valuestring, why);
        if (!s) return false;
        if (!safetensors_find(&s->stored, entry->string)) {
            return FAIL(why, "%s: no tensor %s, although " INDEX_FILE " puts it there", s->path, entry->string);
        }
    }
    for (const shard *s = source->shards, *first = NULL; s; s = s->next) {
        for (size_t i = 0; i < s->stored.count; i++) {
            const char *name = s->stored.tensors[i].name;
            if (find_tensor(source, name, &first) && first != s) {
                return FAIL(why, "%s is in both %s and %s", name, s->path, first->path);
            }
        }
    }
    return true;
}

static bool open_index(checkpoint *source, problem *why) {
    char *path = join_path(source->folder, INDEX_FILE, why);
    if (!path) return false;
    mapped_file mapped;
    cJSON *index = map_file(&mapped, path, why) ? json_parse_object(mapped.bytes, mapped.size, why) : NULL;
    const cJSON *map = iop_json_member(index, "weight_map");
    const bool opened = check_weight_map(map, why) ? open_listed_shards(source, map, why) : problem_locate(why, path);
    cJSON_Delete(index);
    unmap_file(&mapped);
    free(path);
    return opened;
}

static bool open_config(checkpoint *source, problem *why) {
    mapped_file *file = &source->config_file;
    source->config_path = join_path(source->folder, "config.json", why);
    if (!source->config_path) return false;
    if (map_file(file, source->config_path, why)) config_parse(&source->config, file->bytes, file->size, why);
    return problem_locate(why, source->config_path);
}

bool checkpoint_open(checkpoint *source, const char *folder, problem *why) {
    *source = (checkpoint){.folder = folder};
    struct stat status;
    if (stat(folder, &status) != 0) return FAIL(why, "%s: %s", folder, strerror(errno));
    if (!S_ISDIR(status.st_mode)) return FAIL(why, "%s: a file, expected the folder that holds config.json", folder);
    if (!open_config(source, why)) return false;
    if (folder_has(folder, SINGLE_FILE, why)) return open_shard(source, SINGLE_FILE, why) != NULL;
    if (folder_has(folder, INDEX_FILE, why)) return open_index(source, why);
    return FAIL(why, "%s: neither " SINGLE_FILE " nor " INDEX_FILE " is there; only safetensors are read", folder);
}

void checkpoint_close(checkpoint *source) {
    while (source->shards) {
        shard *s = source->shards;
        source->shards = s->next;
        safetensors_close(&s->stored);
        unmap_file(&s->mapped);
        free(s->taken);
        free(s->path);
        free(s);
    }
    unmap_file(&source->config_file);
    free(source->config_path);
    source->config_path = NULL;
}

bool checkpoint_has(const checkpoint *source, const char *name) {
    const shard *holder;
    return find_tensor(source, name, &holder) != NULL;
}

static bool check_tensor(const shard *holder, const stored_tensor *tensor, iop_tensor like, problem *why) {
    const int32_t dtype = tensor->view.dtype;
    const bool any_float = like.dtype == IOP_F32;
    if (dtype != like.dtype && !(any_float && (dtype == IOP_F16 || dtype == IOP_BF16))) {
        return FAIL(why, "%s: %s is %s, expected %s", holder->path, tensor->name, tensor->type_name,
                    any_float ? "F32, F16 or BF16" : iop_dtype_name(like.dtype));
    }
    const shape_text found = describe_shape(&tensor->view), expected = describe_shape(&like);
    return strcmp(found.text, expected.text) == 0 || FAIL(why, "%s: %s has the shape %s, but config.json implies %s",
                                                          holder->path, tensor->name, found.text, expected.text);
}

iop_tensor checkpoint_take(checkpoint *source, const char *name, iop_tensor like, problem *why) {
    const shard *holder;
    const stored_tensor *tensor = find_tensor(source, name, &holder);
    if (!tensor) problem_record(why, IOP_ERR_INVALID, "%s: the checkpoint has no tensor %s", source->folder, name);
    if (!tensor || !check_tensor(holder, tensor, like, why)) return (iop_tensor){0};
    holder->taken[tensor - holder->stored.tensors] = true;
    return tensor->view;
}

static bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

void checkpoint_skip(checkpoint *source, const char *prefix) {
    for (const shard *s = source->shards; s; s = s->next) {
        for (size_t i = 0; i < s->stored.count; i++)
            s->taken[i] |= starts_with(s->stored.tensors[i].name, prefix);
    }
}

bool checkpoint_check_all_taken(const checkpoint *source, const char *prefix, problem *why) {
    for (const shard *s = source->shards; s; s = s->next) {
        for (size_t i = 0; i < s->stored.count; i++) {
            const char *name = s->stored.tensors[i].name;
            /* Old checkpoints saved rope's frequencies, which follow from config.json. */
            if (s->taken[i] || !starts_with(name, prefix) || strstr(name, ".rotary_emb.")) continue;
            return FAIL(why, "%s: %s has no place in the model that config.json describes", s->path, name);
        }
    }
    return true;
}
