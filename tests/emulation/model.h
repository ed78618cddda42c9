/* A model of the AMX tiles (palette 1) and of AVX512-BF16, after the pseudocode in Intel's manual. It needs AVX2 and
 * FMA but no C library, since the firmware for Bochs uses it too. */
#ifndef TEST_EMULATION_MODEL_H
#define TEST_EMULATION_MODEL_H

#include <stdbool.h>
#include <stdint.h>

enum { MODEL_TILES = 8, MODEL_ROWS = 16, MODEL_ROW_BYTES = 64 };

/* A row of a tile, or a 512-bit register. */
typedef union model_row {
    uint8_t u8[64];
    uint16_t u16[32];
    uint32_t u32[16];
    float f32[16];
} model_row;

typedef struct model_config {
    uint8_t palette;
    uint8_t start_row;
    uint8_t reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} model_config;

typedef struct model_tiles {
    model_config config;
    model_row rows[MODEL_TILES][MODEL_ROWS];
} model_tiles;

/* The first four are numbered as the instructions' prefixes are: bit 1 for a signed a, bit 0 for a signed b. */
typedef enum model_product { MODEL_U8_U8, MODEL_U8_I8, MODEL_I8_U8, MODEL_I8_I8, MODEL_BF16 } model_product;

/* Called where a CPU would fault. The program that links the model defines it. */
_Noreturn void model_fault(const char *why);

void model_release(model_tiles *tiles);
void model_configure(model_tiles *tiles, const void *config);
void model_zero(model_tiles *tiles, int tile);
void model_load(model_tiles *tiles, int tile, const void *from, int64_t stride);
void model_store(model_tiles *tiles, int tile, void *to, int64_t stride);
void model_multiply(model_tiles *tiles, int c, int a, int b, model_product product);

/* vcvtneps2bf16, for one lane's bits. */
uint16_t model_round_to_bf16(uint32_t bits);

/* vdpbf16ps */
void model_dot_bf16(model_row *c, const model_row *a, const model_row *b);

#endif
