/* What the library's recorder and the reader of case files agree on. docs/case-files.md describes the format. */
#ifndef CASES_FORMAT_H
#define CASES_FORMAT_H

#include "inferop/inferop.h"

/* Raise it with any change that an older reader would take for something else. Every version stays readable. */
#define CASE_FORMAT_VERSION 1
#define CASE_INPUT_PREFIX "in."
#define CASE_OUTPUT_PREFIX "out."

#define SAFETENSORS_LENGTH_BYTES 8
#define SAFETENSORS_LARGEST_HEADER 100000000
#define SAFETENSORS_METADATA "__metadata__"

/* As safetensors spells an iop_dtype. */
static inline const char *stored_type_name(int32_t dtype) {
    static const char *const names[] = {"", "F32", "F16", "BF16", "F8_E4M3", "I8", "U8", "I32", "I64"};
    return names[dtype];
}

#endif
