/* Broadcast tiles whose b is in panels.
 *
 * r8, r9: rows 0 and 3 of a, r10 apart. rsi, rdx: planes 0 and 2 of the first group, r11 apart; r12, r13: of the second.
 * rbp: the tile's first panel. The second group comes from the second half of the panels, so that all streams are long. */
#include "avx2/broadcast_tiles.inc"

.macro multiply_strided row, low, high, step
    .if \row == 0
        vbroadcastss (4 * \step)(%r8), %ymm14
    .elseif \row < 3
        vbroadcastss (4 * \step)(%r8, %r10, \row), %ymm14
    .elseif \row == 3
        vbroadcastss (4 * \step)(%r9), %ymm14
    .else
        vbroadcastss (4 * \step)(%r9, %r10, (\row - 3)), %ymm14
    .endif
    vfmadd231ps %ymm12, %ymm14, %ymm\low
    vfmadd231ps %ymm13, %ymm14, %ymm\high
.endm

/* The two rows that a plane holds of this round. */
.macro plane_steps round, group, plane, address:vararg
    .if \group < .Lgroups
        .irp second, 0, 1
            .if .Lstreamed && (\second * .Lsixteen) % 64 == 0
                prefetcht0 (512 + \second * .Lsixteen)\address
            .endif
            load_b 12, 13, ((2*\round+\second)*.Lsixteen), \address
            each_row \group, multiply_strided, (8*\round+2*\plane+\second)
        .endr
    .endif
.endm

.macro rounds count
    .if !.Lstreamed
        beat (\count*.Lgroups)
    .endif
    .irp round, 0, 1
        .if \round < \count
            plane_steps \round, 0, 0, (%rsi)
            plane_steps \round, 1, 0, (%r12)
            plane_steps \round, 0, 1, (%rsi,%r11)
            plane_steps \round, 1, 1, (%r12,%r11)
            plane_steps \round, 0, 2, (%rdx)
            plane_steps \round, 1, 2, (%r13)
            plane_steps \round, 0, 3, (%rdx,%r11)
            plane_steps \round, 1, 3, (%r13,%r11)
        .endif
    .endr
    add $(32 * \count), %r8
    .if .Lrows > 3
        add $(32 * \count), %r9
    .endif
    add $(2 * \count * .Lsixteen), %rsi
    add $(2 * \count * .Lsixteen), %rdx
    .if .Lgroups == 2
        add $(2 * \count * .Lsixteen), %r12
        add $(2 * \count * .Lsixteen), %r13
    .endif
.endm

.macro panel_tile
    start_sums 1
    mov JOB_A(%rdi), %r8
    lea (%r8, %r10, 2), %r9
    add %r10, %r9
    mov %rbp, %rsi
    lea (%rbp, %r11, 2), %rdx
    .if .Lgroups == 2
        mov %rbp, %r12
        add SECOND_PANEL(%rsp), %r12
        lea (%r12, %r11, 2), %r13
    .endif
    add JOB_PANEL_BYTES(%rdi), %rbp
    mov JOB_DEPTH(%rdi), %rcx
    .if .Lgroups == 1 && !.Lstreamed
        /* Two rounds a turn spare a few instructions in a hundred, which count where two threads share a core. */
        sub $8, %rcx
        jle 2f
        .p2align 5
1:      rounds 2
        sub $16, %rcx
        jg 1b
        cmp $-8, %rcx
        jle 3f
2:      rounds 1
3:
    .else
        .p2align 5
1:      rounds 1
        sub $8, %rcx
        jg 1b
    .endif
    all_sums store_sums, 1
    add $64, %r14
.endm

.macro skip_second_half
    add SECOND_PANEL(%rsp), %rbp
    add SECOND_C(%rsp), %r14
.endm

.macro panel_tiles
    mov JOB_A_BYTES(%rdi), %r10
    mov JOB_PLANE_BYTES(%rdi), %r11
    mov JOB_B(%rdi), %rbp
    mov JOB_C(%rdi), %r14
    mov JOB_COLUMNS(%rdi), %rax
    shr $5, %rax
    imul $64, %rax, %rcx
    mov %rcx, SECOND_C(%rsp)
    imul JOB_PANEL_BYTES(%rdi), %rax
    mov %rax, SECOND_PANEL(%rsp)
    across_columns panel_tile, skip_second_half
.endm

    .set .Lstreamed, 0
    define_table panel_tiles, panel_tiles, TILE_ROWS, f32, f16, bf16
    .set .Lstreamed, 1
    define_table streamed_panel_tiles, panel_tiles, TILE_ROWS, f32, f16, bf16
