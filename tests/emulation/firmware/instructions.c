/* Decodes the AMX, AVX512-BF16 and AVX-VNNI instructions, which Bochs 2.7's CPUs lack, and runs them on the model. */
#include "firmware.h"

model_row saved_vectors[32];
uint64_t saved_masks[8];
static model_tiles tiles;

enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

/* An instruction of the map 0F38, with W = 0. */
typedef struct instruction {
    bool evex;
    bool from_memory;
    bool broadcast;
    bool zeroing;
    int prefix;
    int opcode;
    int reg; /* the three operands, by the names of their fields */
    int vvvv;
    int rm;
    int lanes; /* of 32 bits */
    uint64_t mask;
    uint64_t base;  /* with the displacement */
    uint64_t index; /* with its scale */
} instruction;

static _Noreturn void refuse(void) {
    model_fault("illegal instruction");
}

static int32_t take_displacement(frame *f) {
    int32_t value;
    __builtin_memcpy(&value, f->rip, sizeof value);
    f->rip += sizeof value;
    return value;
}

static void decode_address(frame *f, int modrm, int x, int b, instruction *in) {
    const int mod = modrm >> 6;
    const bool has_sib = (modrm & 7) == 4;
    int base = modrm & 7;
    f->registers[RSP] = f->rsp;
    if (has_sib) {
        const int sib = *f->rip++, index = (sib >> 3 & 7) | x << 3;
        in->index = index == RSP ? 0 : f->registers[index] << (sib >> 6);
        base = sib & 7;
    }
    if (mod == 0 && base == RBP) {
        in->base = take_displacement(f);
        if (!has_sib) in->base += (uint64_t)f->rip;
    } else {
        in->base = f->registers[base | b << 3];
    }
    if (mod == 1) in->base += (int8_t)*f->rip++ * (!in->evex ? 1 : in->broadcast ? 4 : 4 * in->lanes);
    if (mod == 2) in->base += take_displacement(f);
}

/* Steps over the instruction. */
static instruction decode(frame *f) {
    while (*f->rip == 0x2e || *f->rip == 0x3e) /* the assembler's padding */
        f->rip++;
    const uint8_t *bytes = f->rip;
    const bool evex = bytes[0] == 0x62;
    const int first = bytes[1] ^ (evex ? 0xf0 : 0xe0), second = bytes[2], third = evex ? bytes[3] : 8;
    if ((!evex && bytes[0] != 0xc4) || (first & (evex ? 15 : 31)) != 2 || (second & 0x80)) refuse();
    const int modrm = bytes[4 + evex], x = first >> 6 & 1, b = first >> 5 & 1;
    instruction in = {
        .evex = evex,
        .from_memory = modrm >> 6 != 3,
        .broadcast = third & 16,
        .zeroing = third & 128,
        .prefix = second & 3,
        .opcode = bytes[3 + evex],
        .reg = (modrm >> 3 & 7) | (first >> 7) << 3 | (evex ? first & 16 : 0),
        .vvvv = (~second >> 3 & 15) | (third & 8 ? 0 : 16),
        .rm = (modrm & 7) | b << 3 | (evex ? x << 4 : 0),
        .lanes = 4 << (evex ? third >> 5 & 3 : second >> 2 & 1),
        .mask = third & 7 ? saved_masks[third & 7] : UINT64_MAX,
    };
    f->rip += 5 + evex;
    if (in.from_memory) decode_address(f, modrm, x, b, &in);
    return in;
}

static void run_tile_control(const instruction *in) {
    if (in->prefix == NO_PREFIX && in->from_memory)
        model_configure(&tiles, at(in->base + in->index));
    else if (in->prefix == NO_PREFIX)
        model_release(&tiles);
    else if (in->prefix == PREFIX_66)
        __builtin_memcpy(at(in->base + in->index), &tiles.config, sizeof tiles.config);
    else
        refuse();
}

static void run_amx(const instruction *in) {
    if (in->lanes != 4) refuse();
    if (in->opcode == 0x49 && in->prefix != PREFIX_F2) {
        run_tile_control(in);
        return;
    }
    if (!tiles_permitted) model_fault("tile data used without Linux's permission");
    if (in->opcode == 0x49)
        model_zero(&tiles, in->reg);
    else if (in->opcode == 0x4b && in->prefix == PREFIX_F3)
        model_store(&tiles, in->reg, at(in->base), in->index);
    else if (in->opcode == 0x4b && in->prefix != NO_PREFIX)
        model_load(&tiles, in->reg, at(in->base), in->index);
    else if (in->opcode == 0x5e)
        model_multiply(&tiles, in->reg, in->rm, in->vvvv, (model_product)in->prefix);
    else if (in->opcode == 0x5c && in->prefix == PREFIX_F3)
        model_multiply(&tiles, in->reg, in->rm, in->vvvv, MODEL_BF16);
    else
        refuse();
}

/* The last operand. Of memory, only the lanes in `mask` are read. */
static model_row read_source(const instruction *in, uint64_t mask) {
    model_row source = saved_vectors[in->rm];
    const uint32_t *memory = at(in->base + in->index);
    for (int i = 0; in->from_memory && i < in->lanes; i++)
        if (mask >> i & 1) source.u32[i] = memory[in->broadcast ? 0 : i];
    return source;
}

/* vpdpbusd or vpdpwssd, without saturation. */
static void run_avx_vnni(const instruction *in) {
    const model_row *a = &saved_vectors[in->vvvv], b = read_source(in, UINT64_MAX);
    model_row sums = {{0}};
    for (int i = 0; i < in->lanes; i++) {
        sums.u32[i] = saved_vectors[in->reg].u32[i];
        for (int k = 4 * i; in->opcode == 0x50 && k < 4 * i + 4; k++)
            sums.u32[i] += a->u8[k] * (int8_t)b.u8[k];
        for (int k = 2 * i; in->opcode == 0x52 && k < 2 * i + 2; k++)
            sums.u32[i] += (int16_t)a->u16[k] * (int16_t)b.u16[k];
    }
    saved_vectors[in->reg] = sums;
}

static void run_bf16_dot(const instruction *in) {
    const model_row source = read_source(in, in->mask);
    model_row *old = &saved_vectors[in->reg], sums = *old;
    model_dot_bf16(&sums, &saved_vectors[in->vvvv], &source);
    for (int i = 0; (in->mask != UINT64_MAX || in->lanes < 16) && i < 16; i++) {
        if (i >= in->lanes || !(in->mask >> i & 1)) sums.u32[i] = i >= in->lanes || in->zeroing ? 0 : old->u32[i];
    }
    *old = sums;
}

/* vcvtne2ps2bf16, which reads even the lanes that are masked off, or vcvtneps2bf16. */
static void run_bf16_conversion(const instruction *in) {
    const bool two = in->prefix == PREFIX_F2;
    const model_row low = read_source(in, two ? UINT64_MAX : in->mask), *high = &saved_vectors[in->vvvv];
    model_row result = {{0}};
    for (int i = 0; i < in->lanes << two; i++) {
        if (in->mask >> i & 1)
            result.u16[i] = model_round_to_bf16(i < in->lanes ? low.u32[i] : high->u32[i - in->lanes]);
        else if (!in->zeroing)
            result.u16[i] = saved_vectors[in->reg].u16[i];
    }
    saved_vectors[in->reg] = result;
}

void run_missing_instruction(frame *f) {
    const instruction in = decode(f);
    if (in.evex && in.opcode == 0x52 && in.prefix == PREFIX_F3)
        run_bf16_dot(&in);
    else if (in.evex && in.opcode == 0x72 && in.prefix >= PREFIX_F3)
        run_bf16_conversion(&in);
    else if (!in.evex && (in.opcode == 0x50 || in.opcode == 0x52) && in.prefix == PREFIX_66)
        run_avx_vnni(&in);
    else if (!in.evex && (in.opcode == 0x49 || in.opcode == 0x4b || in.opcode == 0x5c || in.opcode == 0x5e))
        run_amx(&in);
    else
        refuse();
}
