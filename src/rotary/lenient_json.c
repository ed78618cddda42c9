#include "lenient_json.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* cJSON recurses for each level, and allocates some 80 bytes for each value. */
#define MAX_DEPTH 64
#define MAX_VALUES 4000000
#define TEXT_OF(number) #number
#define TEXT(macro) TEXT_OF(macro)

/* NaN passes through cJSON as a string of this byte, which UTF-8 never holds. */
#define NAN_MARK "\xff"

/* cJSON converts numbers with the thread's locale. Without memory for the C locale, that one stays in use. */
static locale_t enter_c_locale(void) {
    const locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return c_locale ? uselocale(c_locale) : (locale_t)0;
}

static void leave_c_locale(locale_t previous) {
    if (previous) freelocale(uselocale(previous));
}

/* The replacements are as long as the words, so that errors keep their columns. Returns NULL, or the limit that the
 * text exceeds. */
static const char *replace_python_words(char *text) {
    static const char *const words[][2] = {{"Infinity", "1e999   "}, {"NaN", "\"" NAN_MARK "\""}};
    bool in_string = false;
    ptrdiff_t depth = 0, values = 0;
    for (char *at = text; *at; at++) {
        if (*at == '"') in_string = !in_string;
        if (in_string && *at == '\\' && at[1]) at++;
        if (!in_string) depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        values += !in_string && (*at == ',' || *at == '[' || *at == '{');
        if (depth > MAX_DEPTH) return "the JSON nests more than " TEXT(MAX_DEPTH) " deep";
        if (values > MAX_VALUES) return "the JSON has more than " TEXT(MAX_VALUES) " values";
        const bool starts_value = !in_string && (at == text || strchr(":,[- \t\r\n", at[-1]));
        for (size_t i = 0; i < 2 && starts_value; i++) {
            const size_t length = strlen(words[i][0]);
            if (strncmp(at, words[i][0], length) != 0) continue;
            memcpy(at, words[i][1], length);
            at += length - 1;
            break;
        }
    }
    return NULL;
}

static void restore_nans(cJSON *value) { /* NOLINT(misc-no-recursion): the depth is limited */
    if (cJSON_IsString(value) && strcmp(value->valuestring, NAN_MARK) == 0) {
        value->type = cJSON_Number;
        value->valuedouble = NAN;
    }
    for (cJSON *child = value->child; child; child = child->next)
        restore_nans(child);
}

static cJSON *refuse(iop_json_error *error, const char *reason) {
    (void)snprintf(error->message, sizeof error->message, "%s", reason);
    return NULL;
}

/* Where a member's name is missing, cJSON stops one byte too late. */
static bool follows_trailing_comma(const char *text, size_t offset) {
    if (offset == 0 || text[offset - 1] != '}') return false;
    for (offset--; offset > 0 && strchr(" \t\r\n", text[offset - 1]);)
        offset--;
    return offset > 0 && text[offset - 1] == ',';
}

static cJSON *refuse_at(iop_json_error *error, const char *text, size_t size, size_t offset) {
    const char *reason = offset < size ? "invalid JSON" : "the JSON ends too early,";
    if (follows_trailing_comma(text, offset)) {
        reason = "invalid JSON: a comma comes before the '}'";
        offset--;
    }
    size_t line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += text[i] == '\n';
        const bool continues_character = (text[i] & 0xc0) == 0x80;
        column = text[i] == '\n' ? 1 : column + !continues_character;
    }
    (void)snprintf(error->message, sizeof error->message, "%s at line %zu, column %zu", reason, line, column);
    return NULL;
}

cJSON *iop_json_parse(const char *text, size_t size, iop_json_error *error) {
    *error = (iop_json_error){0};
    if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return refuse(error, "the text is UTF-16, expected JSON in UTF-8");
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) {
        text += 3;
        size -= 3;
    }
    while (size > 0 && (text[size - 1] == '\0' || strchr(" \t\r\n", text[size - 1])))
        size--;
    if (size == 0) return refuse(error, "the text is empty, expected JSON");
    const char *nul = memchr(text, '\0', size);
    if (nul) return refuse_at(error, text, size, (size_t)(nul - text));

    char *copy = malloc(size + 1);
    error->out_of_memory = !copy;
    if (!copy) return refuse(error, "no memory to parse the JSON");
    memcpy(copy, text, size);
    copy[size] = '\0';
    const char *exceeded = replace_python_words(copy);
    if (exceeded) {
        free(copy);
        return refuse(error, exceeded);
    }

    const char *end = copy;
    const locale_t previous = enter_c_locale();
    errno = 0;
    cJSON *root = cJSON_ParseWithLengthOpts(copy, size + 1, &end, true);
    error->out_of_memory = !root && errno == ENOMEM;
    leave_c_locale(previous);
    if (root)
        restore_nans(root);
    else if (error->out_of_memory)
        refuse(error, "no memory to parse the JSON");
    else
        refuse_at(error, text, size, end < copy + size ? (size_t)(end - copy) : size);
    free(copy);
    return root;
}

const cJSON *iop_json_member(const cJSON *object, const char *name) {
    const cJSON *found = NULL;
    if (!cJSON_IsObject(object)) return NULL;
    for (const cJSON *member = object->child; member; member = member->next)
        if (strcmp(member->string, name) == 0) found = member;
    return cJSON_IsNull(found) ? NULL : found;
}

char *iop_json_print(const cJSON *value) {
    const locale_t previous = enter_c_locale();
    char *text = cJSON_PrintUnformatted(value);
    leave_c_locale(previous);
    return text;
}

const char *iop_json_describe(const cJSON *value, char *text, size_t size) {
    if (cJSON_IsNumber(value) && !isfinite(value->valuedouble)) {
        const char *infinity = value->valuedouble < 0 ? "-Infinity" : "Infinity";
        (void)snprintf(text, size, "%s", isnan(value->valuedouble) ? "NaN" : infinity);
        return text;
    }
    char *printed = value ? iop_json_print(value) : NULL;
    const char *shown = value ? printed : "missing";
    const int length = snprintf(text, size, "%s", shown ? shown : "?");
    if ((size_t)length >= size && size > sizeof "...") memcpy(text + size - sizeof "...", "...", sizeof "...");
    cJSON_free(printed);
    return text;
}
