/* Nearly every change to a safetensors header breaks its length or its offsets, and would get no further. */
#ifndef FUZZ_REPAIR_H
#define FUZZ_REPAIR_H

#include <stddef.h>
#include <stdint.h>

/* A file for free() with the same JSON, and with a length and offsets that agree with it. The data that follows the
 * JSON is cut, or padded with zeros. NULL if there is no JSON, or if the tensors would be large. */
uint8_t *repair_safetensors(const uint8_t *bytes, size_t size, size_t *repaired_size);

#endif
