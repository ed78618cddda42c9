#include "model.h"

typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(32)));

/* bf16 products ignore MXCSR: they round to nearest even, take and give subnormals as zero, and raise no flag. Their
 * arithmetic is volatile assembly, which the compiler cannot move out from between these two. */
static uint32_t enter_bf16_mode(void) {
    const uint32_t mode = 0x9fc0;
    uint32_t before;
    __asm__ volatile("vstmxcsr %0; vldmxcsr %1" : "=m"(before) : "m"(mode) : "memory");
    return before;
}

static void leave_bf16_mode(uint32_t before) {
    __asm__ volatile("vldmxcsr %0" : : "m"(before) : "memory");
}

static inline floats add_product(floats sum, words a, words b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

static inline floats add(floats a, floats b) {
    __asm__ volatile("vaddps %1, %0, %0" : "+x"(a) : "x"(b));
    return a;
}

uint16_t model_round_to_bf16(uint32_t bits) {
    if (!(bits & 0x7f800000)) return (bits >> 16) & 0x8000;
    if ((bits & 0x7fffffff) > 0x7f800000) return (bits >> 16) | 0x40;
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

/* The odd element of a pair goes first. */
void model_dot_bf16(model_row *c, const model_row *a, const model_row *b) {
    const uint32_t before = enter_bf16_mode();
    for (int half = 0; half < 2; half++) {
        const words x = ((const words *)a)[half], y = ((const words *)b)[half];
        floats *sums = (floats *)c + half;
        *sums = add_product(add_product(*sums, x & 0xffff0000, y & 0xffff0000), x << 16, y << 16);
    }
    leave_bf16_mode(before);
}

void model_release(model_tiles *tiles) {
    __builtin_memset(tiles, 0, sizeof *tiles);
}

void model_configure(model_tiles *tiles, const void *config) {
    model_release(tiles);
    if (*(const uint8_t *)config == 0) return;
    __builtin_memcpy(&tiles->config, config, sizeof tiles->config);
    bool bad = tiles->config.palette != 1;
    for (unsigned i = 0; i < sizeof tiles->config.reserved; i++)
        bad |= tiles->config.reserved[i] != 0;
    for (unsigned i = 0; i < sizeof tiles->config.rows; i++) {
        const int rows = tiles->config.rows[i], bytes = tiles->config.row_bytes[i];
        bad |= i < MODEL_TILES ? rows > MODEL_ROWS || bytes > MODEL_ROW_BYTES || !rows != !bytes : rows || bytes;
    }
    if (bad) model_fault("bad tile configuration");
}

static void require_configured(const model_tiles *tiles, int tile) {
    if (tile < 0 || tile >= MODEL_TILES || !tiles->config.rows[tile]) model_fault("tile is not configured");
}

void model_zero(model_tiles *tiles, int tile) {
    require_configured(tiles, tile);
    __builtin_memset(tiles->rows[tile], 0, sizeof tiles->rows[tile]);
    tiles->config.start_row = 0;
}

/* The row at which a load or a store starts. */
static int start_move(model_tiles *tiles, int tile) {
    require_configured(tiles, tile);
    const int first = tiles->config.start_row;
    if (tiles->config.row_bytes[tile] % 4 || first >= tiles->config.rows[tile])
        model_fault("bad row width or start row");
    tiles->config.start_row = 0;
    return first;
}

static void copy_row(void *to, const void *from, int bytes) {
    if (bytes == MODEL_ROW_BYTES)
        __builtin_memcpy(to, from, MODEL_ROW_BYTES); /* inline, for speed */
    else
        __builtin_memcpy(to, from, bytes);
}

void model_load(model_tiles *tiles, int tile, const void *from, int64_t stride) {
    for (int row = start_move(tiles, tile); row < tiles->config.rows[tile]; row++)
        copy_row(&tiles->rows[tile][row], (const char *)from + row * stride, tiles->config.row_bytes[tile]);
}

void model_store(model_tiles *tiles, int tile, void *to, int64_t stride) {
    for (int row = start_move(tiles, tile); row < tiles->config.rows[tile]; row++)
        copy_row((char *)to + row * stride, &tiles->rows[tile][row], tiles->config.row_bytes[tile]);
}

/* The even and the odd products are summed apart, then together, and only then added to c. */
static void multiply_bf16_row(model_row *c, const model_row *a, const model_row *b, int depth, int half) {
    floats even = {0}, odd = {0};
    for (int k = 0; k < depth; k++) {
        const words x = (words){0} + a->u32[k], y = ((const words *)&b[k])[half];
        even = add_product(even, x << 16, y << 16);
        odd = add_product(odd, x & 0xffff0000, y & 0xffff0000);
    }
    floats *sums = (floats *)c + half;
    *sums = add(*sums, add(even, odd));
}

static inline words byte_of(words x, int byte, bool is_signed) {
    x <<= 24 - 8 * byte;
    return is_signed ? (words)((integers)x >> 24) : x >> 24;
}

static void multiply_8_bit_row(model_row *c, const model_row *a, const model_row *b, int depth, int half, int signs) {
    words sums = ((words *)c)[half];
    for (int k = 0; k < depth; k++)
        for (int byte = 0; byte < 4; byte++) {
            const uint32_t x = signs & 2 ? (uint32_t)(int8_t)a->u8[4 * k + byte] : a->u8[4 * k + byte];
            sums += x * byte_of(((const words *)&b[k])[half], byte, signs & 1);
        }
    ((words *)c)[half] = sums;
}

/* Columns past a tile's width are computed too, but no instruction can read them. */
void model_multiply(model_tiles *tiles, int c, int a, int b, model_product product) {
    const model_config *config = &tiles->config;
    require_configured(tiles, c);
    require_configured(tiles, a);
    require_configured(tiles, b);
    if (c == a || c == b || a == b || config->rows[c] != config->rows[a] ||
        config->row_bytes[c] != config->row_bytes[b] || config->row_bytes[a] != 4 * config->rows[b] ||
        config->row_bytes[c] % 4)
        model_fault("tile shapes do not match");
    const uint32_t before = enter_bf16_mode();
    for (int row = 0; row < config->rows[c]; row++)
        for (int half = 0; 32 * half < config->row_bytes[c]; half++) {
            model_row *sums = &tiles->rows[c][row];
            if (product == MODEL_BF16)
                multiply_bf16_row(sums, &tiles->rows[a][row], tiles->rows[b], config->rows[b], half);
            else
                multiply_8_bit_row(sums, &tiles->rows[a][row], tiles->rows[b], config->rows[b], half, (int)product);
        }
    leave_bf16_mode(before);
    tiles->config.start_row = 0;
}
