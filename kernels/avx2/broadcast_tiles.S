/* Tiles in which each lane is one output: a value of a is broadcast (ymm14), and meets a row of b (ymm12, ymm13).
 * A tile is .Lgroups groups of sixteen columns wide: two up to three rows, to have enough independent sums. */
#include "avx2/tiles.inc"

#define SECOND_C 0 /* on the stack: the bytes from a tile's first group to its second */
#define SECOND_PANEL 8

/* Runs `operation row, low, high, arguments` on each row's pair of sums in a group. */
.macro each_row group, operation, arguments:vararg
    .if \group == 0
        if_row 0, \operation, 0, 1, \arguments
        if_row 1, \operation, 2, 3, \arguments
        if_row 2, \operation, 4, 5, \arguments
        if_row 3, \operation, 6, 7, \arguments
        if_row 4, \operation, 8, 9, \arguments
        if_row 5, \operation, 10, 11, \arguments
    .elseif .Lgroups == 2
        if_row 0, \operation, 6, 7, \arguments
        if_row 1, \operation, 8, 9, \arguments
        if_row 2, \operation, 10, 11, \arguments
    .endif
.endm

.macro if_row row, operation, arguments:vararg
    .if \row < .Lrows
        \operation \row, \arguments
    .endif
.endm

.macro clear_sums row, low, high, crossed
    vxorps %xmm\low, %xmm\low, %xmm\low
    vxorps %xmm\high, %xmm\high, %xmm\high
.endm

/* These two walk rax down the rows of c. With `crossed`, they undo the order in which bf16 is read. */
.macro load_sums row, low, high, crossed
    .if \crossed && .Ltype == .Lbf16
        vmovups (%rax), %xmm\low
        vmovups 16(%rax), %xmm\high
        vinsertf128 $1, 32(%rax), %ymm\low, %ymm\low
        vinsertf128 $1, 48(%rax), %ymm\high, %ymm\high
    .else
        vmovups (%rax), %ymm\low
        vmovups 32(%rax), %ymm\high
    .endif
    next_row_of_c \row
.endm

.macro store_sums row, low, high, crossed
    .if \crossed && .Ltype == .Lbf16
        vinsertf128 $1, %xmm\high, %ymm\low, %ymm12
        vperm2f128 $0x31, %ymm\high, %ymm\low, %ymm13
        vmovups %ymm12, (%rax)
        vmovups %ymm13, 32(%rax)
    .else
        vmovups %ymm\low, (%rax)
        vmovups %ymm\high, 32(%rax)
    .endif
    next_row_of_c \row
.endm

.macro next_row_of_c row
    .if \row + 1 < .Lrows
        add JOB_C_BYTES(%rdi), %rax
    .endif
.endm

/* r14 points at the tile's corner of c. */
.macro all_sums operation, crossed
    mov %r14, %rax
    each_row 0, \operation, \crossed
    .if .Lgroups == 2
        mov %r14, %rax
        add SECOND_C(%rsp), %rax
        each_row 1, \operation, \crossed
    .endif
.endm

.macro start_sums crossed
    cmpq $0, JOB_ACCUMULATE(%rdi)
    jne 7f
    all_sums clear_sums, \crossed
    jmp 8f
7:  all_sums load_sums, \crossed
8:
.endm

/* Runs `tile` over the columns, which r15 counts down, and `skip` before a last, narrower one. */
.macro across_columns tile, skip
    mov JOB_COLUMNS(%rdi), %r15
    .if .Lrows <= 3
        .set .Lgroups, 2
        jmp 11f
10:     \tile
        sub $32, %r15
11:     cmp $32, %r15
        jge 10b
        test %r15, %r15
        jz 13f
        \skip
    .endif
    .set .Lgroups, 1
12: \tile
    sub $16, %r15
    jnz 12b
13:
.endm

/* ---- b in panels ----
 * r8, r9: rows 0 and 3 of a, r10 apart. rsi, rdx: planes 0 and 2 of the first group, r11 apart; r12, r13: of the second.
 * rbp: the tile's first panel. The second group comes from the second half of the panels, so that all streams are long. */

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
.macro plane_steps group, plane, address:vararg
    .if \group < .Lgroups
        .irp second, 0, 1
            .if .Lstreamed && (\second * .Lsixteen) % 64 == 0
                prefetcht0 (512 + \second * .Lsixteen)\address
            .endif
            load_b 12, 13, (\second*.Lsixteen), \address
            each_row \group, multiply_strided, (2*\plane+\second)
        .endr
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
    .p2align 5
1:
    .if !.Lstreamed
        beat .Lgroups
    .endif
    plane_steps 0, 0, (%rsi)
    plane_steps 1, 0, (%r12)
    plane_steps 0, 1, (%rsi,%r11)
    plane_steps 1, 1, (%r12,%r11)
    plane_steps 0, 2, (%rdx)
    plane_steps 1, 2, (%r13)
    plane_steps 0, 3, (%rdx,%r11)
    plane_steps 1, 3, (%r13,%r11)
    add $32, %r8
    .if .Lrows > 3
        add $32, %r9
    .endif
    add $(2 * .Lsixteen), %rsi
    add $(2 * .Lsixteen), %rdx
    .if .Lgroups == 2
        add $(2 * .Lsixteen), %r12
        add $(2 * .Lsixteen), %r13
    .endif
    sub $8, %rcx
    jg 1b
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

/* ---- b as a list of rows ----
 * r8: a, whose stride is fixed. rsi, r9: the places in the lists of rows and of rows ahead. rdx: the offset in a row.
 * rcx, rbp: where the list's whole fours end, and where it ends. r10, r11, r12: the head's a, offset and c. r13: heads. */

.macro multiply_scores row, low, high, step
    vbroadcastss (\row * SCORE_ROW_BYTES + 4 * \step)(%r8), %ymm14
    vfmadd231ps %ymm12, %ymm14, %ymm\low
    vfmadd231ps %ymm13, %ymm14, %ymm\high
.endm

.macro listed_step step, prefetching
    .if \prefetching && (\step * .Lgroups * .Lsixteen) % 64 == 0
        mov (8 * \step)(%r9), %rax
        prefetcht0 (%rax, %rdx)
        .if .Lgroups * .Lsixteen > 64
            prefetcht0 64(%rax, %rdx)
        .endif
    .endif
    mov (8 * \step)(%rsi), %rax
    load_b 12, 13, 0, (%rax,%rdx)
    each_row 0, multiply_scores, \step
    .if .Lgroups == 2
        load_b 12, 13, .Lsixteen, (%rax,%rdx)
        each_row 1, multiply_scores, \step
    .endif
.endm

.macro listed_tile
    start_sums 0
    mov %r10, %r8
    mov JOB_B(%rdi), %rsi
    .if .Lstreamed
        mov JOB_AHEAD(%rdi), %r9
        .if .Lgroups * .Lsixteen < 64
            /* Neighbouring tiles share their lines, so they take turns at the rows to prefetch for. */
            mov %r15d, %eax
            shr $.Lgroups, %eax
            and $(8 * (64 / (.Lgroups * .Lsixteen) - 1)), %eax
            add %rax, %r9
        .endif
    .endif
    cmp %rsi, %rcx
    je 2f
    .p2align 4
1:
    .if !.Lstreamed
        beat .Lgroups
    .endif
    .irp step, 0, 1, 2, 3
        listed_step \step, .Lstreamed
    .endr
    add $16, %r8
    .if .Lstreamed
        add $32, %r9
    .endif
    add $32, %rsi
    cmp %rsi, %rcx
    jne 1b
2:  cmp %rsi, %rbp
    je 4f
3:  listed_step 0, 0
    add $4, %r8
    add $8, %rsi
    cmp %rsi, %rbp
    jne 3b
4:  all_sums store_sums, 0
    add $(64 * .Lgroups), %r14
    add $(.Lsixteen * .Lgroups), %rdx
.endm

.macro listed_tiles
    mov JOB_DEPTH(%rdi), %rax
    mov JOB_B(%rdi), %rsi
    lea (%rsi, %rax, 8), %rbp
    and $-4, %rax
    lea (%rsi, %rax, 8), %rcx
    mov JOB_A(%rdi), %r10
    mov JOB_B_OFFSET(%rdi), %r11
    mov JOB_C(%rdi), %r12
    mov JOB_HEADS(%rdi), %r13
    movq $64, SECOND_C(%rsp)
20: mov %r11, %rdx
    mov %r12, %r14
    across_columns listed_tile
    add JOB_A_HEAD_BYTES(%rdi), %r10
    add JOB_B_HEAD_BYTES(%rdi), %r11
    add JOB_C_HEAD_BYTES(%rdi), %r12
    dec %r13
    jnz 20b
.endm

    .set .Lstreamed, 0
    define_table panel_tiles, panel_tiles, TILE_ROWS, f32, f16, bf16
    define_table listed_tiles, listed_tiles, TILE_ROWS, f32, f16, bf16, fp8, i8
    .set .Lstreamed, 1
    define_table streamed_panel_tiles, panel_tiles, TILE_ROWS, f32, f16, bf16
    define_table streamed_listed_tiles, listed_tiles, TILE_ROWS, f32, f16, bf16, fp8, i8
