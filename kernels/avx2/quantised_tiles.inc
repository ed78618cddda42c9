/* What the assembly tiles of quantised_tiles.h share. .Lrows holds a tile's rows while it is assembled.
 *
 * ymm0-11 are sums, ymm12-13 a line of b, ymm14 a word of a. rsi and r11 are rows 0 and 3 of a, and rdx its stride.
 * rax walks the codes and r9 the prefetches; r10 is the distance between planes, and rbx three times that. */
#include "avx2/quantised_tiles.h"

#if defined(__CET__)
#include <cet.h>
#else
#define _CET_ENDBR
#endif

    .section .rodata
    .p2align 2
.Lones:
    .long 0x00010001

/* Runs `operation low, high, address` on each row's sums and its word of a, and moves on to the next word. */
.macro each_row operation
    if_row 0, \operation, 0, 1, (%rsi)
    if_row 1, \operation, 2, 3, (%rsi, %rdx)
    if_row 2, \operation, 4, 5, (%rsi, %rdx, 2)
    if_row 3, \operation, 6, 7, (%r11)
    if_row 4, \operation, 8, 9, (%r11, %rdx)
    if_row 5, \operation, 10, 11, (%r11, %rdx, 2)
    .set .Lword, .Lword + 4
.endm

.macro if_row row, operation, arguments:vararg
    .if \row < .Lrows
        \operation \arguments
    .endif
.endm

.macro define_tile name, rows
    .set .Lrows, \rows
    .set .Lword, 0
    .text
    .p2align 6
    .type \name\()_\rows, @function
\name\()_\rows:
    .cfi_startproc
    _CET_ENDBR
    .irp register, rbx, rbp, r12
        push %\register
        .cfi_adjust_cfa_offset 8
        .cfi_rel_offset %\register, 0
    .endr
    mov WALK_CODES(%rdi), %rax
    mov WALK_PLANE_BYTES(%rdi), %r10
    mov WALK_AHEAD(%rdi), %r9
    lea (%r10, %r10, 2), %rbx
    lea (%rdx, %rdx, 2), %r11
    add %rsi, %r11
    \name
    mov %rax, WALK_CODES(%rdi)
    mov %r9, WALK_AHEAD(%rdi)
    vzeroupper
    .irp register, r12, rbp, rbx
        pop %\register
        .cfi_adjust_cfa_offset -8
    .endr
    ret
    .cfi_endproc
    .size \name\()_\rows, . - \name\()_\rows
    .section .data.rel.ro, "aw"
    .quad \name\()_\rows
.endm

.macro define_tiles name, most_rows
    .section .data.rel.ro, "aw"
    .p2align 3
    .globl iop_avx2_\name\()s
    .hidden iop_avx2_\name\()s
iop_avx2_\name\()s:
    .irp rows, 1, 2, 3, 4, 5, 6
        .if \rows <= \most_rows
            define_tile \name, \rows
        .endif
    .endr
.endm

    .section .note.GNU-stack, "", @progbits
