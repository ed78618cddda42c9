/* The safetensors reader, on files that end at an inaccessible page. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arena.h"
#include "safetensors.h"

#define ENTRY(name, dtype, shape, offsets)                                                                             \
    "'" name "':{'dtype':'" dtype "','shape':" shape ",'data_offsets':" offsets "}"
#define PAIR ENTRY("a", "F32", "[2]", "[0,8]")

static const char valid_header[] =
    "{'__metadata__':{'op':'rope'}," ENTRY("b", "BF16", "[2,3]", "[8,20]") "," PAIR
                                                                           "," ENTRY("c", "I8", "[0,5]", "[8,8]") "}";
#define VALID_DATA_BYTES 20

static char *page_end;

typedef struct image {
    char bytes[1024];
    size_t size;
} image;

/* Headers here are written with ' for ". */
static image make_image(const char *header, size_t data_bytes) {
    const size_t length = strlen(header);
    image made = {.bytes = {(char)length, (char)(length >> 8)}, .size = 8 + length + data_bytes};
    for (size_t i = 0; i < length; i++)
        made.bytes[8 + i] = header[i] == '\'' ? '"' : header[i];
    return made;
}

static bool open_at_guard(safetensors *file, const char *bytes, size_t size, problem *why) {
    *why = (problem){0};
    return safetensors_open(file, memcpy(page_end - size, bytes, size), size, why);
}

static void expect_refusal(const char *bytes, size_t size, const char *phrase) {
    safetensors file;
    problem why;
    assert_false(open_at_guard(&file, bytes, size, &why));
    if (!strstr(why.text, phrase)) fail_msg("\"%s\" lacks \"%s\"", why.text, phrase);
    safetensors_close(&file);
}

static void reads_a_valid_file(void **state) {
    (void)state;
    const image valid = make_image(valid_header, VALID_DATA_BYTES);
    safetensors file;
    problem why;
    assert_true(open_at_guard(&file, valid.bytes, valid.size, &why));
    assert_int_equal(file.count, 3);
    const iop_tensor expected = iop_tensor_2d(page_end - 12, IOP_BF16, 2, 3);
    assert_memory_equal(&safetensors_find(&file, "b")->view, &expected, sizeof expected);
    assert_null(safetensors_find(&file, "d"));
    assert_string_equal(safetensors_metadata(&file, "op"), "rope");
    assert_null(safetensors_metadata(&file, "version"));
    safetensors_close(&file);
}

static void names_every_truncation(void **state) {
    (void)state;
    const image valid = make_image(valid_header, VALID_DATA_BYTES);
    for (size_t size = 0; size < valid.size; size++)
        expect_refusal(valid.bytes, size, "cut off");
}

static void refuses_wrong_headers(void **state) {
    (void)state;
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *phrase;
    } cases[] = {
        {"{" PAIR "}", 9, "the last 1 bytes belong to no tensor"},
        {"{" PAIR "} x", 8, "header: "},
        {"{" PAIR "," ENTRY("b", "F32", "[2]", "[4,12]") "}", 12, "b overlaps a"},
        {"{" PAIR "," ENTRY("b", "F32", "[1]", "[12,16]") "}", 16, "4 bytes before b"},
        {"{" PAIR "," ENTRY("a", "F32", "[1]", "[8,12]") "}", 12, "two tensors are named a"},
        {"{" ENTRY("a", "F32", "[3]", "[0,8]") "}", 8, "a: has 8 bytes, but its shape and type need 12"},
        {"{" ENTRY("a", "F31", "[2]", "[0,8]") "}", 8, "dtype is \"F31\""},
        {"{" ENTRY("a", "F32", "[-2,-1]", "[0,8]") "}", 8, "whole sizes"},
        {"{" ENTRY("a", "F32", "[0.5,4]", "[0,8]") "}", 8, "whole sizes"},
        {"{" ENTRY("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", 0, "fits 64 bits"},
        {"{" ENTRY("a", "F32", "[4294967296,0,4294967296]", "[0,0]") "}", 0, "fits 64 bits"},
        {"{" ENTRY("a", "F32", "[1,1,1,1,1,1,2]", "[0,8]") "}", 8, "at most 6"},
        {"{" ENTRY("a", "F32", "[2]", "[8,0]") "}", 8, "data_offsets"},
        {"{" ENTRY("a", "F32", "[2]", "[-8,0]") "}", 8, "data_offsets"},
        {"{" ENTRY("a", "F32", "[2]", "[0,1e30]") "}", 8, "data_offsets"},
        {"{'a\\n':3}", 0, "a?: dtype is missing"},
        {"{'__metadata__':{'op':1}}", 0, "op is 1, expected a string"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const image wrong = make_image(cases[i].header, cases[i].data_bytes);
        expect_refusal(wrong.bytes, wrong.size, cases[i].phrase);
    }
}

static void names_other_kinds_of_file(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
                                           {"<!DOCTYPE html><html>", "web page"},
                                           {"PK\3\4 and then an archive", "zip archive"},
                                           {"\xff\xff\xff\xff\xff\xff\xff\xff{}", "not a safetensors file"}};
    for (size_t i = 0; i < COUNT(cases); i++)
        expect_refusal(cases[i][0], strlen(cases[i][0]), cases[i][1]);
}

static void no_changed_byte_puts_a_tensor_outside_the_file(void **state) {
    (void)state;
    const image valid = make_image(valid_header, VALID_DATA_BYTES);
    for (size_t at = 0; at < valid.size; at++) {
        for (int value = 0; value < 256; value++) {
            image changed = valid;
            changed.bytes[at] = (char)value;
            safetensors file;
            problem why;
            const bool opened = open_at_guard(&file, changed.bytes, changed.size, &why);
            assert_int_equal(opened, !failed(&why));
            for (size_t i = 0; opened && i < file.count; i++) {
                const iop_tensor *view = &file.tensors[i].view;
                assert_in_range((char *)view->data, page_end - VALID_DATA_BYTES, page_end - tensor_bytes(view));
            }
            safetensors_close(&file);
        }
    }
}

static int map_guard(void **state) {
    (void)state;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return -1;
    page_end = pages + page;
    return mprotect(page_end, page, PROT_NONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_a_valid_file),
        cmocka_unit_test(names_every_truncation),
        cmocka_unit_test(refuses_wrong_headers),
        cmocka_unit_test(names_other_kinds_of_file),
        cmocka_unit_test(no_changed_byte_puts_a_tensor_outside_the_file),
    };
    return cmocka_run_group_tests(tests, map_guard, NULL);
}
