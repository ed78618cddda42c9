/* The tiles of iop_avx2_wide_tiles. Both sides are 16 bits wide when they are multiplied, so nothing can saturate.
 *
 * ymm0-11 are sums, ymm12-13 a line of b, ymm14 a pair of a. rsi and r11 are rows 0 and 3 of a, and rdx its stride.
 * rax walks the codes and r9 the prefetches; r10 is the distance between planes. */
#include "avx2/quantised_tiles.h"

#if defined(__CET__)
#include <cet.h>
#else
#define _CET_ENDBR
#endif

.macro multiply_row row, low, high, address:vararg
    .if \row < .Lrows
        vpbroadcastd .Lpair\address, %ymm14
        vpmaddwd %ymm12, %ymm14, %ymm15
        vpmaddwd %ymm13, %ymm14, %ymm14
        vpaddd %ymm15, %ymm\low, %ymm\low
        vpaddd %ymm14, %ymm\high, %ymm\high
    .endif
.endm

.macro multiply_quarter codes, ahead
    prefetcht0 \ahead
    prefetcht0 64\ahead
    .irp line, 0, 32, 64, 96
        vpmovsxbw \line\codes, %ymm12
        vpmovsxbw (\line + 16)\codes, %ymm13
        multiply_row 0, 0, 1, (%rsi)
        multiply_row 1, 2, 3, (%rsi, %rdx)
        multiply_row 2, 4, 5, (%rsi, %rdx, 2)
        multiply_row 3, 6, 7, (%r11)
        multiply_row 4, 8, 9, (%r11, %rdx)
        multiply_row 5, 10, 11, (%r11, %rdx, 2)
        .set .Lpair, .Lpair + 4
    .endr
.endm

.macro define_wide_tile rows
    .set .Lrows, \rows
    .set .Lpair, 0
    .p2align 6
    .type wide_tile_\rows, @function
wide_tile_\rows:
    .cfi_startproc
    _CET_ENDBR
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset %rbx, 0
    mov WALK_CODES(%rdi), %rax
    mov WALK_PLANE_BYTES(%rdi), %r10
    mov WALK_AHEAD(%rdi), %r9
    lea (%r10, %r10, 2), %rbx
    lea (%rdx, %rdx, 2), %r11
    add %rsi, %r11
    .irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
        .if \sum < 2 * \rows
            vpxor %xmm\sum, %xmm\sum, %xmm\sum
        .endif
    .endr
    .p2align 4
1:  multiply_quarter "(%rax)", "(%r9)"
    multiply_quarter "(%rax, %r10)", "(%r9, %r10)"
    multiply_quarter "(%rax, %r10, 2)", "(%r9, %r10, 2)"
    multiply_quarter "(%rax, %rbx)", "(%r9, %rbx)"
    add $128, %rax
    add WALK_AHEAD_STEP(%rdi), %r9
    add $WIDE_STEP_BYTES, %rsi
    add $WIDE_STEP_BYTES, %r11
    dec %rcx
    jg 1b
    mov %rax, WALK_CODES(%rdi)
    mov %r9, WALK_AHEAD(%rdi)
    .irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
        .if \sum < 2 * \rows
            vmovdqa %ymm\sum, (32 * \sum)(%r8)
        .endif
    .endr
    vzeroupper
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size wide_tile_\rows, . - wide_tile_\rows
.endm

    .text
    .irp rows, 1, 2, 3, 4, 5, 6
        define_wide_tile \rows
    .endr

    .section .data.rel.ro, "aw"
    .p2align 3
    .globl iop_avx2_wide_tiles
    .hidden iop_avx2_wide_tiles
iop_avx2_wide_tiles:
    .quad wide_tile_1, wide_tile_2, wide_tile_3, wide_tile_4, wide_tile_5, wide_tile_6

    .section .note.GNU-stack, "", @progbits
