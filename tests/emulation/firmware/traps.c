/* Instructions of the program that are made to trap: the starts of functions, to report that they ran, and CPUID and
 * XGETBV, to add the extensions that instructions.c provides. */
#include <cpuid.h>

#include "firmware.h"

enum { INVALID_OPCODE = 0x06 };

void set_traps(uint8_t *mapping, uint64_t offset, uint64_t size) {
    for (image_trap *trap = image()->traps; trap < image()->traps + image()->trap_count; trap++) {
        if (trap->offset - offset >= size) continue;
        trap->address = mapping + (trap->offset - offset);
        *trap->address = INVALID_OPCODE;
    }
}

static void extend_cpuid(uint64_t *registers) {
    const uint32_t amx = 1U << 22 | 1U << 24 | 1U << 25, avx_vnni = 1U << 4, avx512_bf16 = 1U << 5;
    const uint32_t leaf = registers[RAX], subleaf = registers[RCX];
    uint32_t a, b, c, d;
    __cpuid_count(leaf, subleaf, a, b, c, d);
    if (leaf == 7 && subleaf == 0) {
        a = 1;
        d |= amx;
    }
    if (leaf == 7 && subleaf == 1) a |= avx_vnni | avx512_bf16;
    registers[RAX] = a;
    registers[RBX] = b;
    registers[RCX] = c;
    registers[RDX] = d;
}

static void spring(const image_trap *trap, frame *f) {
    if (trap->kind == TRAP_CPUID) {
        extend_cpuid(f->registers);
        f->rip += 2;
    } else if (trap->kind == TRAP_XGETBV) {
        f->registers[RAX] = 0x600e7; /* what entry.S enables, and the tiles */
        f->registers[RDX] = 0;
        f->rip += 3;
    } else {
        print("firmware: ran ");
        print(trap->name);
        print("\n");
        *trap->address = image()->files[0].bytes[trap->offset];
    }
}

void on_invalid_instruction(frame *f) {
    current_instruction = f->rip;
    for (uint64_t i = 0; *f->rip == INVALID_OPCODE && i < image()->trap_count; i++) {
        if (image()->traps[i].address != f->rip) continue;
        spring(&image()->traps[i], f);
        return;
    }
    if (!image()->extended) model_fault("illegal instruction");
    run_missing_instruction(f);
}
