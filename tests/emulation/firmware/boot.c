/* Starting the program, its output, and its end. */
#include <string.h>

#include "firmware.h"

enum { IDT_AT = 0x4000, INTERRUPT_STACKS_AT = 0x5024, PRINTER_PORT = 0x378, DISK_PORT = 0x1f0, SHUTDOWN_PORT = 0x8900 };
enum { INVALID_INSTRUCTION = 6, PROTECTION_FAULT = 13, PAGE_FAULT = 14 };
enum { KILLED_BY_SIGILL = 132, KILLED_BY_SIGSEGV = 139 };

extern const char system_call_entry[], invalid_instruction_entry[], protection_fault_entry[], page_fault_entry[];

const uint8_t *current_instruction;

/* The compiler calls these two even without a C library. */
void *memcpy(void *dest, const void *src, size_t n) {
    void *to = dest;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(src), "+c"(n) : : "memory");
    return dest;
}

void *memset(void *s, int c, size_t n) {
    void *to = s;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(n) : "a"(c) : "memory");
    return s;
}

void write_msr(uint32_t number, uint64_t value) {
    __asm__ volatile("wrmsr" : : "c"(number), "a"((uint32_t)value), "d"(value >> 32));
}

static void write_port(uint16_t port, uint8_t value) {
    __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

/* The printer, since it has no baud rate. */
void print_bytes(const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        write_port(PRINTER_PORT, bytes[i]);
        write_port(PRINTER_PORT + 2, 0x0d);
        write_port(PRINTER_PORT + 2, 0x0c);
    }
}

void print(const char *text) {
    for (; *text; text++)
        print_bytes(text, 1);
}

static void print_hex(uint64_t number) {
    print("0x");
    for (int shift = (63 - __builtin_clzll(number | 1)) & ~3; shift >= 0; shift -= 4)
        print_bytes(&"0123456789abcdef"[number >> shift & 15], 1);
}

void shut_down(int status) {
    print("\nfirmware: exit ");
    print_hex(status & 255);
    print("\n");
    for (const char *word = "Shutdown"; *word; word++)
        write_port(SHUTDOWN_PORT, *word);
    for (;;)
        __asm__ volatile("hlt");
}

static _Noreturn void die(const char *why, int status) {
    print(why);
    print(" at ");
    print_hex((uint64_t)current_instruction);
    shut_down(status);
}

void model_fault(const char *why) {
    die(why, KILLED_BY_SIGILL);
}

void on_fault(const frame *f, int vector) {
    if ((uint64_t)f->rip >= PAGE_TABLES_AT) current_instruction = f->rip; /* else the firmware acted for it */
    if (vector != PAGE_FAULT) die("protection fault", KILLED_BY_SIGSEGV);
    uint64_t address;
    __asm__ volatile("mov %%cr2, %0" : "=r"(address));
    print_hex(address);
    die(" is not accessible", KILLED_BY_SIGSEGV);
}

/* Each gate switches stacks, because the program's red zone must survive. */
static void set_gate(int vector, const char *entry, uint64_t stack) {
    const uint64_t address = (uint64_t)entry;
    ((uint64_t *)at(IDT_AT))[2 * vector] =
        (address & 0xffff) | 8 << 16 | stack << 32 | UINT64_C(0x8e) << 40 | address >> 16 << 48;
}

static void install_handlers(void) {
    uint32_t *stacks = at(INTERRUPT_STACKS_AT);
    stacks[0] = 0x80000;
    stacks[2] = 0x70000;
    set_gate(INVALID_INSTRUCTION, invalid_instruction_entry, 1);
    set_gate(PROTECTION_FAULT, protection_fault_entry, 2);
    set_gate(PAGE_FAULT, page_fault_entry, 2);
    const struct __attribute__((packed)) {
        uint16_t limit;
        uint64_t address;
    } table = {511, IDT_AT};
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    write_msr(0xc0000081, UINT64_C(8) << 32);
    write_msr(0xc0000082, (uint64_t)system_call_entry);
}

static bool disk_has_data(void) {
    uint8_t status;
    __asm__ volatile("inb %1, %0" : "=a"(status) : "d"((uint16_t)(DISK_PORT + 7)));
    return (status & 0x88) == 8;
}

/* Reads a page of the image from the ATA disk that holds it. */
static void read_page(uint64_t address) {
    enum { SECTOR = 512, READ_SECTORS = 0x20 };
    const uint64_t first = (address - IMAGE_AT) / SECTOR;
    const uint8_t command[] = {PAGE / SECTOR, first, first >> 8, first >> 16, 0xe0, READ_SECTORS};
    for (unsigned i = 0; i < sizeof command; i++)
        write_port(DISK_PORT + 2 + i, command[i]);
    for (int sector = 0; sector < PAGE / SECTOR; sector++) {
        uint64_t words = SECTOR / 2;
        while (!disk_has_data())
            continue;
        __asm__ volatile("rep insw" : "+D"(address), "+c"(words) : "d"(DISK_PORT) : "memory");
    }
}

void start_program(void) {
    map_all_pages();
    install_handlers();
    for (uint64_t address = IMAGE_AT; address <= HEADER_AT || address < image()->end; address += PAGE)
        read_page(address);
    free_pages(image()->end, RAM_END - image()->end);
    __asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"((uint64_t)IMAGE_AT), "r"(image()->entry), "d"(0) : "memory");
}
