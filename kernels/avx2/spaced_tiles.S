/* Broadcast tiles whose b is runs of sixteen rows at even distances, as staged values are. They take one head.
 *
 * r8: a, whose stride is fixed; rcx, rbp: where its whole turns end, and where it ends. r13: the place in the list of
 * rows. rdx: the tile's offset in them. rsi: its row, with r9-r12 holding 1, 3, 5 and 7 times the distance. */
#include "avx2/broadcast_tiles.inc"

.macro multiply_scores row, low, high, step
    vbroadcastss (\row * SCORE_ROW_BYTES + 4 * \step)(%r8), %ymm14
    vfmadd231ps %ymm12, %ymm14, %ymm\low
    vfmadd231ps %ymm13, %ymm14, %ymm\high
.endm

.macro spaced_step step, address:vararg
    load_b 12, 13, 0, \address
    each_row 0, multiply_scores, (\step)
    .if .Lgroups == 2
        load_b 12, 13, .Lsixteen, \address
        each_row 1, multiply_scores, (\step)
    .endif
.endm

.macro eight_steps first
    spaced_step (\first+0), (%rsi)
    spaced_step (\first+1), (%rsi,%r9)
    spaced_step (\first+2), (%rsi,%r9,2)
    spaced_step (\first+3), (%rsi,%r10)
    spaced_step (\first+4), (%rsi,%r9,4)
    spaced_step (\first+5), (%rsi,%r11)
    spaced_step (\first+6), (%rsi,%r10,2)
    spaced_step (\first+7), (%rsi,%r12)
.endm

.macro spaced_tile
    start_sums 0
    mov JOB_A(%rdi), %r8
    mov JOB_B(%rdi), %r13
    cmp %r8, %rcx
    je 2f
    .p2align 5
1:  beat (2*.Lgroups)
    mov (%r13), %rsi
    add %rdx, %rsi
    eight_steps 0
    lea (%rsi, %r9, 8), %rsi
    eight_steps 8
    add $(8 * SPACED_ROWS), %r13
    add $(4 * SPACED_ROWS), %r8
    cmp %r8, %rcx
    jne 1b
2:  cmp %r8, %rbp
    je 4f
    mov (%r13), %rsi
    add %rdx, %rsi
3:  spaced_step 0, (%rsi)
    add %r9, %rsi
    add $4, %r8
    cmp %r8, %rbp
    jne 3b
4:  all_sums store_sums, 0
    add $(64 * .Lgroups), %r14
    add $(.Lsixteen * .Lgroups), %rdx
.endm

.macro spaced_tiles
    mov JOB_DEPTH(%rdi), %rax
    mov JOB_A(%rdi), %r8
    lea (%r8, %rax, 4), %rbp
    and $-SPACED_ROWS, %rax
    lea (%r8, %rax, 4), %rcx
    mov JOB_B_OFFSET(%rdi), %rdx
    mov JOB_B_ROW_BYTES(%rdi), %r9
    lea (%r9, %r9, 2), %r10
    lea (%r9, %r9, 4), %r11
    lea (%r10, %r9, 4), %r12
    mov JOB_C(%rdi), %r14
    movq $64, SECOND_C(%rsp)
    across_columns spaced_tile
.endm

    define_table spaced_tiles, spaced_tiles, TILE_ROWS, f32, f16, bf16, fp8, i8
