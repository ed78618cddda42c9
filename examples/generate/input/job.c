#include "job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "options.h"

#define SPACES " \t\r\n"
#define LONGEST_QUOTE 40

job *job_create(iop_context *ctx, int64_t new_tokens, problem *why) {
    job *j = malloc(sizeof *j);
    if (j)
        *j = (job){.r = {.new_tokens = new_tokens, .user = j}, .memory = {.ctx = ctx, .why = &j->r.why}};
    else
        problem_record(why, IOP_ERR_NO_MEMORY, "out of memory");
    return j;
}

void job_destroy(job *j) {
    if (!j) return;
    media_file_close(&j->media);
    arena_release(&j->memory);
    free(j);
}

static bool read_ids(request *r, const char *text, const char *of, int64_t vocabulary) {
    for (const char *item = text;;) {
        char *end = NULL;
        const long long id = strtoll(item, &end, 10);
        const char *after = end + strspn(end, SPACES);
        if (end == item || (*after && *after != ',') || id < 0 || id >= vocabulary) {
            item += strspn(item, SPACES);
            return FAIL(&r->why, "token %" PRId64 "%s is \"%.*s\", expected an id from 0 to %" PRId64 "%s",
                        r->prompt_length + 1, of, (int)smaller((int64_t)strcspn(item, ","), LONGEST_QUOTE), item,
                        vocabulary - 1, after > end && *after && *after != ',' ? "; separate ids by commas" : "");
        }
        r->tokens[r->prompt_length++] = (int32_t)id;
        if (!*after) return true;
        item = after + 1;
    }
}

bool job_read_prompt(job *j, const char *ids, const char *of, const char *media_path, const model_config *config) {
    request *r = &j->r;
    r->tokens = arena_host(&j->memory, strlen(ids) / 2 + 1 + (size_t)r->new_tokens, sizeof *r->tokens);
    if (!r->tokens || !read_ids(r, ids, of, config->vocabulary)) return false;
    if (!media_path) return true;
    r->media = &j->media.contents;
    return media_file_open(&j->media, media_path, config, r->prompt_length, &j->memory);
}

static char *trim(char *text) {
    text += strspn(text, SPACES);
    for (size_t length = strlen(text); length > 0 && strchr(SPACES, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

/* Python and JSON print a list in brackets. */
static char *without_brackets(char *list) {
    const size_t length = strlen(list);
    if (list[0] != '[' || list[length - 1] != ']') return list;
    list[length - 1] = '\0';
    return list + 1;
}

static bool read_setting(request *r, char *text, const char **media_path) {
    const char *name = trim(strsep(&text, "="));
    if (!text && !*name) return true;
    if (text && strcmp(name, "max-new") == 0)
        return parse_count(name, trim(text), 0, MAX_TOKENS, &r->new_tokens, &r->why);
    if (text && strcmp(name, "media") == 0) {
        *media_path = trim(text);
        return **media_path || FAIL(&r->why, "media is empty, expected a path");
    }
    return FAIL(&r->why, "\"%.*s\" follows a semicolon, expected max-new=N or media=FILE; separate ids by commas",
                LONGEST_QUOTE, name);
}

bool is_blank(const char *line, size_t length) {
    return strspn(line, SPACES) == length;
}

bool job_read_line(job *j, char *line, size_t length, const model_config *config) {
    if (strlen(line) < length) return FAIL(&j->r.why, "the line holds a NUL byte, expected text in UTF-8, not UTF-16");
    const char *ids = without_brackets(trim(strsep(&line, ";"))), *media_path = NULL;
    while (line) {
        if (!read_setting(&j->r, strsep(&line, ";"), &media_path)) return false;
    }
    return job_read_prompt(j, ids, "", media_path, config);
}
