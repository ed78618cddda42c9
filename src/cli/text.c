#include "text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

/* The bytes of the character that `text` starts with; 0 if it is malformed, or one that XML or a line cannot hold. */
static size_t printable_length(const unsigned char *text) {
    static const uint32_t least[] = {0, 0x20, 0xa0, 0x800, 0x10000};
    if (text[0] >= 0xf8 || (text[0] & 0xc0) == 0x80) return 0;
    const size_t length = text[0] < 0x80 ? 1 : text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = length == 1 ? text[0] : text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    const bool excluded = code == 0x7f || (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe || code == 0xffff;
    return code >= least[length] && code <= 0x10ffff && !excluded ? length : 0;
}

static void print_escaping(FILE *stream, const char *text, const char *escaped) {
    while (*text) {
        const size_t length = printable_length((const unsigned char *)text);
        if (length == 0)
            fputs(REPLACEMENT, stream);
        else if (strchr(escaped, *text))
            fprintf(stream, "&#%d;", *text);
        else
            fwrite(text, 1, length, stream);
        text += length ? length : 1;
    }
}

void print_text(FILE *stream, const char *text) {
    print_escaping(stream, text, "");
}

void print_xml_text(FILE *stream, const char *text) {
    print_escaping(stream, text, "<>&\"'");
}

char *clean_text(const char *text) {
    char *cleaned = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&cleaned, &size);
    if (!stream) return NULL;
    print_text(stream, text);
    const bool whole = !ferror(stream);
    if (fclose(stream) == 0 && whole) return cleaned;
    free(cleaned);
    return NULL;
}
