SECTIONS {
    .bss 0x10000 (NOLOAD) : { *(.bss*) }
    .text 0xf0000 : { *(.text.first) *(.text*) *(.rodata*) }
    .reset 0xffff0 : { *(.reset) . = 16; }
    /DISCARD/ : { *(.eh_frame*) *(.note*) *(.comment) }
}
ASSERT(SIZEOF(.data) == 0, "the ROM cannot hold variables that start at other than zero")
