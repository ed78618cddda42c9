#include "checkpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

/* Far above real use, where a config has some kilobytes and a trillion weights come as 140000 tensors in 61 files. */
#define MOST_CONFIG_MIB 4
#define MOST_INDEX_MIB 64
#define MOST_HEADER_MIB 128 /* of all shards together */
#define MOST_SHARDS 4096
#define MIB(count) ((size_t)(count) << 20)

static void *allocate(size_t count, size_t size, problem *why) {
    void *memory = calloc(count, size);
    if (!memory) problem_record(why, IOP_ERR_NO_MEMORY, "out of memory");
    return memory;
}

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

/* A hub cache's snapshot is a folder of links, which break if it is copied alone. */
static bool map_member(mapped_file *file, const char *path, problem *why) {
    struct stat status;
    *file = (mapped_file){0};
    if (lstat(path, &status) == 0 && stat(path, &status) != 0 && errno == ENOENT)
        return FAIL(why, "a link to a file that is not there; copy a hub cache's snapshot with 'cp -rL'");
    return map_file(file, path, why);
}

static bool file_starts_with(const mapped_file *file, const char *start) {
    return file->size >= strlen(start) && memcmp(file->bytes, start, strlen(start)) == 0;
}

/* Whether every brace outside the strings has its partner. */
static bool is_closed(const mapped_file *file) {
    int64_t open = 0;
    bool in_string = false;
    for (size_t i = 0; i < file->size; i++) {
        const char c = file->bytes[i];
        in_string ^= c == '"';
        i += in_string && c == '\\';
        open += in_string ? 0 : (c == '{') - (c == '}');
    }
    return open <= 0;
}

/* Names what people get in place of a JSON file, which the parser would only call invalid. */
static bool map_json(mapped_file *file, const char *path, int most_mib, problem *why) {
    if (!map_member(file, path, why)) return false;
    if (file->size > MIB(most_mib)) return FAIL(why, "%zu bytes long, but the limit is %d MiB", file->size, most_mib);
    if (file_starts_with(file, "version https://git-lfs"))
        return FAIL(why, "not JSON but a Git LFS pointer; fetch the real file with 'git lfs pull'");
    if (file_starts_with(file, "<")) return FAIL(why, "not JSON but a web page; download the raw file");
    return true;
}

/* As problem_locate. A parser cannot tell a file that was cut within a string from any other mistake. */
static bool locate_in_json(problem *why, const mapped_file *file, const char *path) {
    if (failed(why) && file->size <= MIB(MOST_INDEX_MIB) && !is_closed(file)) {
        const problem parsing = *why;
        why->status = IOP_OK;
        problem_record(why, parsing.status, "%s; a '{' is never closed: was the download cut off?", parsing.text);
    }
    return problem_locate(why, path);
}

static bool read_shard(checkpoint *source, shard *s, problem *why) {
    if (!map_member(&s->mapped, s->path, why) || !safetensors_open(&s->stored, s->mapped.bytes, s->mapped.size, why))
        return false;
    source->tensor_count += s->stored.count;
    source->header_bytes += s->mapped.size;
    for (size_t i = 0; i < s->stored.count; i++)
        source->header_bytes -= s->stored.tensors[i].bytes;
    return source->header_bytes <= MIB(MOST_HEADER_MIB) ||
           FAIL(why, "with this file the shards' headers pass the limit of %d MiB", MOST_HEADER_MIB);
}

/* It becomes the first of source->shards. */
static bool open_shard(checkpoint *source, const char *name, problem *why) {
    if (++source->shard_count > MOST_SHARDS)
        return FAIL(why, "%s: " INDEX_FILE " lists more files than the limit of %d", source->folder, MOST_SHARDS);
    shard *s = allocate(1, sizeof *s, why);
    if (!s) return false;
    *s = (shard){.next = source->shards, .path = join_path(source->folder, name, why)};
    source->shards = s;
    return s->path && (read_shard(source, s, why) || problem_locate(why, s->path));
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

typedef struct placement {
    const char *file, *tensor;
} placement;

static int compare_files(const void *a, const void *b) {
    return strcmp(((const placement *)a)->file, ((const placement *)b)->file);
}

static bool open_listed_shards(checkpoint *source, const cJSON *map, problem *why) {
    placement *list = allocate((size_t)cJSON_GetArraySize(map), sizeof *list, why);
    if (!list) return false;
    size_t count = 0;
    for (const cJSON *entry = map->child; entry; entry = entry->next)
        list[count++] = (placement){entry->valuestring, entry->string};
    qsort(list, count, sizeof *list, compare_files);
    for (size_t i = 0; i < count && !failed(why); i++) {
        if ((i == 0 || compare_files(&list[i - 1], &list[i]) != 0) && !open_shard(source, list[i].file, why)) break;
        if (safetensors_find(&source->shards->stored, list[i].tensor)) continue;
        problem_record(why, IOP_ERR_INVALID, "%s: no tensor %s, although " INDEX_FILE " puts it there",
                       source->shards->path, list[i].tensor);
    }
    free(list);
    return !failed(why);
}

static bool open_index(checkpoint *source, problem *why) {
    char *path = join_path(source->folder, INDEX_FILE, why);
    if (!path) return false;
    mapped_file mapped;
    cJSON *index =
        map_json(&mapped, path, MOST_INDEX_MIB, why) ? json_parse_object(mapped.bytes, mapped.size, why) : NULL;
    const cJSON *map = iop_json_member(index, "weight_map");
    const bool opened =
        check_weight_map(map, why) ? open_listed_shards(source, map, why) : locate_in_json(why, &mapped, path);
    cJSON_Delete(index);
    unmap_file(&mapped);
    free(path);
    return opened;
}

static bool open_config(checkpoint *source, problem *why) {
    mapped_file *file = &source->config_file;
    if (!folder_has(source->folder, "config.json", why) && folder_has(source->folder, "snapshots", why))
        return FAIL(why, "%s: a hub cache's entry; give one of the folders in its snapshots/", source->folder);
    source->config_path = join_path(source->folder, "config.json", why);
    if (!source->config_path) return false;
    if (map_json(file, source->config_path, MOST_CONFIG_MIB, why))
        config_parse(&source->config, file->bytes, file->size, why);
    return locate_in_json(why, file, source->config_path);
}

static bool open_shards(checkpoint *source, problem *why) {
    const char *folder = source->folder;
    if (folder_has(folder, SINGLE_FILE, why)) return open_shard(source, SINGLE_FILE, why);
    if (folder_has(folder, INDEX_FILE, why)) return open_index(source, why);
    return FAIL(why, "%s: neither " SINGLE_FILE " nor " INDEX_FILE " is there; only safetensors are read", folder);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const listed_tensor *)a)->tensor->name, ((const listed_tensor *)b)->tensor->name);
}

static bool list_tensors(checkpoint *source, problem *why) {
    listed_tensor *end = source->tensors = allocate(source->tensor_count + 1, sizeof *source->tensors, why);
    if (!end) return false;
    for (const shard *s = source->shards; s; s = s->next) {
        for (size_t i = 0; i < s->stored.count; i++)
            *end++ = (listed_tensor){.tensor = &s->stored.tensors[i], .holder = s};
    }
    qsort(source->tensors, source->tensor_count, sizeof *source->tensors, compare_names);
    for (const listed_tensor *t = source->tensors + 1; t < end; t++) {
        if (compare_names(t - 1, t) == 0)
            return FAIL(why, "%s is in both %s and %s", t->tensor->name, t[-1].holder->path, t->holder->path);
    }
    return true;
}

bool checkpoint_open(checkpoint *source, const char *folder, problem *why) {
    *source = (checkpoint){.folder = folder};
    struct stat status;
    if (stat(folder, &status) != 0) return FAIL(why, "%s: %s", folder, strerror(errno));
    if (!S_ISDIR(status.st_mode)) return FAIL(why, "%s: a file, expected the folder that holds config.json", folder);
    return open_config(source, why) && open_shards(source, why) && list_tensors(source, why) && !failed(why);
}

void checkpoint_close(checkpoint *source) {
    while (source->shards) {
        shard *s = source->shards;
        source->shards = s->next;
        safetensors_close(&s->stored);
        unmap_file(&s->mapped);
        free(s->path);
        free(s);
    }
    unmap_file(&source->config_file);
    free(source->config_path);
    free(source->tensors);
    *source = (checkpoint){0};
}
