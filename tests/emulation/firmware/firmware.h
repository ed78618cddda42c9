/* Firmware that stands in for the BIOS and for Linux, so that Bochs runs one single-threaded x86-64 program at once.
 * Everything runs in ring 0, and every address is its own physical one. */
#ifndef TEST_EMULATION_FIRMWARE_H
#define TEST_EMULATION_FIRMWARE_H

#include <stddef.h>

#include "../model.h"

/* The program's stack grows down from IMAGE_AT. bochs.py repeats the last three. */
enum { PAGE = 4096, PAGE_TABLES_AT = 0x100000, IMAGE_AT = 0xa00000, HEADER_AT = 0xa20000, RAM_END = 0x20000000 };

/* What bochs.py puts on the disk, for IMAGE_AT. */
typedef struct image_file {
    const char *path;
    const char *bytes;
    uint64_t size;
} image_file;

enum { TRAP_FUNCTION, TRAP_CPUID, TRAP_XGETBV };

/* An instruction of the program whose first byte is replaced with an invalid one. */
typedef struct image_trap {
    uint64_t kind;
    uint64_t offset; /* in the program's file */
    const char *name;
    uint8_t *address; /* once it is mapped */
} image_trap;

typedef struct image_header {
    uint64_t entry;
    uint64_t end;
    uint64_t extended;       /* whether the CPU also has AMX, AVX512-BF16 and AVX-VNNI */
    uint64_t tile_error;     /* the errno with which to refuse AMX, or 0 */
    const image_file *files; /* the program is the first */
    uint64_t file_count;
    image_trap *traps;
    uint64_t trap_count;
} image_header;

/* The general registers, in the order of their numbers, and then what an exception pushes. */
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10 };
typedef struct frame {
    uint64_t registers[16];
    uint64_t error;
    const uint8_t *rip;
    uint64_t cs;
    uint64_t flags;
    uint64_t rsp;
} frame;

static inline void *at(uint64_t address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline const image_header *image(void) {
    return at(HEADER_AT);
}

/* boot.c */
void start_program(void);
void on_fault(const frame *f, int vector);
void write_msr(uint32_t number, uint64_t value);
void print_bytes(const char *bytes, size_t count);
void print(const char *text);
_Noreturn void shut_down(int status);

/* The program's instruction that is being handled. */
extern const uint8_t *current_instruction;

/* pages.c. Sizes are in bytes, and `protection` is mmap's. */
void map_all_pages(void);
uint64_t allocate_pages(uint64_t size); /* 0 if there is no room */
void protect_pages(uint64_t address, uint64_t size, uint64_t protection);
void free_pages(uint64_t address, uint64_t size);

/* system_calls.c */
extern bool tiles_permitted;
void on_system_call(frame *f);

/* traps.c */
void set_traps(uint8_t *mapping, uint64_t offset, uint64_t size);
void on_invalid_instruction(frame *f);

/* instructions.c. entry.S saves and restores these registers. */
extern model_row saved_vectors[32];
extern uint64_t saved_masks[8];
void run_missing_instruction(frame *f);

#endif
