/* Tiles of dot products, for a b whose rows run along the depth, as keys and stored weights do. Each lane sums every
 * eighth product and the lanes are added at the end, so b is read once, in place and in order.
 *
 * Columns go in pairs, with their values in ymm10-13 and a's in ymm14. Up to two rows a tile has two pairs, to have
 * enough independent sums. r8, r9: rows 0 and 3 of a, r10 apart. r11-r14: the rows of b. rdx: the offset in them, up
 * to rcx. rsi, rbp: the first pair's rows ahead. r15: the place in the list of rows. */
#include "avx2/tiles.inc"

#define TAILS 0 /* on the stack: each column's last, partial sixteen, padded with zeros, 64 bytes apart */
#define HEAD_A 256
#define HEAD_OFFSET 264
#define HEAD_C 272
#define HEADS_LEFT 280
#define COLUMN_C 288
#define LIST_END 296
#define AHEAD_DISTANCE 304 /* from the list of rows to that of the rows ahead */
#define LINE_BYTES 312     /* of a row's whole cache lines */
#define TAIL_BYTES 320

.macro dot_row row, first, second, step, first_values, second_values
    .if \row < .Lrows
        .if \row == 0
            vmovups \step(%r8), %ymm14
        .elseif \row < 3
            vmovups \step(%r8, %r10, \row), %ymm14
        .elseif \row == 3
            vmovups \step(%r9), %ymm14
        .else
            vmovups \step(%r9, %r10), %ymm14
        .endif
        vfmadd231ps \first_values, %ymm14, %ymm\first
        vfmadd231ps \second_values, %ymm14, %ymm\second
    .endif
.endm

.macro dot_rows pair, arguments:vararg
    .if \pair == 0
        dot_row 0, 0, 1, \arguments
        dot_row 1, 2, 3, \arguments
        dot_row 2, 4, 5, \arguments
        dot_row 3, 6, 7, \arguments
        dot_row 4, 8, 9, \arguments
    .else
        dot_row 0, 4, 5, \arguments
        dot_row 1, 6, 7, \arguments
    .endif
.endm

.macro dot_pair pair, step
    dot_rows \pair, (64*\step), %ymm10, %ymm12
    dot_rows \pair, (64*\step+32), %ymm11, %ymm13
.endm

/* Sixteen values of depth, `step` sixteens past the pointers. */
.macro dot_step step
    load_b 10, 11, (\step*.Lsixteen), (%r11,%rdx)
    load_b 12, 13, (\step*.Lsixteen), (%r12,%rdx)
    dot_pair 0, \step
    .if .Lcolumns == 4
        load_b 10, 11, (\step*.Lsixteen), (%r13,%rdx)
        load_b 12, 13, (\step*.Lsixteen), (%r14,%rdx)
        dot_pair 1, \step
    .endif
.endm

.macro advance steps
    add $(64 * \steps), %r8
    .if .Lrows > 3
        add $(64 * \steps), %r9
    .endif
    add $(.Lsixteen * \steps), %rdx
.endm

.macro prefetch_ahead
    prefetcht0 (%rsi, %rdx)
    prefetcht0 (%rbp, %rdx)
    .if .Lcolumns == 4
        .irp column, 2, 3
            mov AHEAD_DISTANCE(%rsp), %rax
            mov (8 * \column)(%r15, %rax), %rax
            prefetcht0 (%rax, %rdx)
        .endr
    .endif
.endm

/* rax is the offset of the row's end. */
.macro copy_tail column, row
    vmovups JOB_TAIL_MASKS(%rdi), %ymm14
    vmaskmovps (\row, %rdx), %ymm14, %ymm10
    .if .Ltype == .Lf32
        vmovups (JOB_TAIL_MASKS + 32)(%rdi), %ymm14
        vmaskmovps 32(\row, %rdx), %ymm14, %ymm11
        vmovups %ymm11, (TAILS + 64 * \column + 32)(%rsp)
    .else
        vpbroadcastw -2(\row, %rax), %ymm11
        vpand (JOB_TAIL_MASKS + 32)(%rdi), %ymm11, %ymm11
        vpor %ymm11, %ymm10, %ymm10
    .endif
    vmovups %ymm10, (TAILS + 64 * \column)(%rsp)
.endm

.macro dot_tail
    mov TAIL_BYTES(%rsp), %rax
    add %rdx, %rax
    copy_tail 0, %r11
    copy_tail 1, %r12
    .if .Lcolumns == 4
        copy_tail 2, %r13
        copy_tail 3, %r14
    .endif
    .irp pair, 0, 1
        .if 2 * \pair < .Lcolumns
            load_b 10, 11, (TAILS+128*\pair), (%rsp)
            load_b 12, 13, (TAILS+128*\pair+64), (%rsp)
            dot_pair \pair, 0
        .endif
    .endr
.endm

/* Leaves the totals of four sums in xmm10, each added in the same order. */
.macro four_totals s0, s1, s2, s3
    vunpcklps %ymm\s1, %ymm\s0, %ymm10
    vunpckhps %ymm\s1, %ymm\s0, %ymm11
    vunpcklps %ymm\s3, %ymm\s2, %ymm12
    vunpckhps %ymm\s3, %ymm\s2, %ymm13
    vaddps %ymm11, %ymm10, %ymm10
    vaddps %ymm13, %ymm12, %ymm12
    vshufps $0x4e, %ymm12, %ymm10, %ymm11
    vblendps $0xcc, %ymm12, %ymm10, %ymm10
    vaddps %ymm11, %ymm10, %ymm10
    vextractf128 $1, %ymm10, %xmm11
    vaddps %xmm11, %xmm10, %xmm10
.endm

/* These two walk rax down the rows of c. */
.macro store_two_rows row, s0, s1, s2, s3
    .if \row < .Lrows
        four_totals \s0, \s1, \s2, \s3
        vmovlps %xmm10, (%rax)
        .if \row + 1 < .Lrows
            add JOB_C_BYTES(%rdi), %rax
            vmovhps %xmm10, (%rax)
            add JOB_C_BYTES(%rdi), %rax
        .endif
    .endif
.endm

.macro store_one_row row, s0, s1, s2, s3
    .if \row < .Lrows
        four_totals \s0, \s1, \s2, \s3
        vmovups %xmm10, (%rax)
        add JOB_C_BYTES(%rdi), %rax
    .endif
.endm

.macro dot_tile
    beat 1
    .irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
        .if \sum < 8 || .Lrows == 5
            vxorps %xmm\sum, %xmm\sum, %xmm\sum
        .endif
    .endr
    mov HEAD_A(%rsp), %r8
    lea (%r8, %r10, 2), %r9
    add %r10, %r9
    mov HEAD_OFFSET(%rsp), %rdx
    mov LINE_BYTES(%rsp), %rcx
    add %rdx, %rcx
    cmp %rdx, %rcx
    je 2f
    .p2align 4
1:  prefetch_ahead
    .irp step, 0, 1, 2, 3
        .if \step * .Lsixteen < 64
            dot_step \step
        .endif
    .endr
    advance (64/.Lsixteen)
    cmp %rdx, %rcx
    jne 1b
2:  testb $(1024 / .Lsixteen - 1), JOB_DEPTH(%rdi)
    jz 4f
    prefetch_ahead
    .if .Lsixteen < 64
        mov JOB_DEPTH(%rdi), %ecx
        and $(1024 / .Lsixteen - 16), %ecx
        jz 3f
5:      dot_step 0
        advance 1
        sub $16, %ecx
        jnz 5b
    .endif
3:
    .if .Lsixteen > 16
        testb $15, JOB_DEPTH(%rdi)
        jz 4f
        dot_tail
    .endif
4:  mov HEAD_C(%rsp), %rax
    .if .Lcolumns == 4
        store_one_row 0, 0, 1, 4, 5
        store_one_row 1, 2, 3, 6, 7
    .else
        store_two_rows 0, 0, 1, 2, 3
        store_two_rows 2, 4, 5, 6, 7
        store_two_rows 4, 8, 9, 8, 9
    .endif
.endm

.macro copy_to_stack place, source
    mov \source, %rax
    mov %rax, \place(%rsp)
.endm

.macro add_to_stack place, source
    mov \source, %rax
    add %rax, \place(%rsp)
.endm

/* Each few columns meet all heads before the next do, which is the order of a token-major cache's memory. */
.macro dot_tiles
    .set .Lcolumns, 2
    .if .Lrows <= 2
        .set .Lcolumns, 4
    .endif
    mov JOB_A_BYTES(%rdi), %r10
    mov JOB_B(%rdi), %r15
    mov JOB_COLUMNS(%rdi), %rax
    lea (%r15, %rax, 8), %rax
    mov %rax, LIST_END(%rsp)
    mov JOB_AHEAD(%rdi), %rax
    sub %r15, %rax
    mov %rax, AHEAD_DISTANCE(%rsp)
    imul $(.Lsixteen / 16), JOB_DEPTH(%rdi), %rax
    mov %rax, TAIL_BYTES(%rsp)
    andq $(.Lsixteen - 1), TAIL_BYTES(%rsp)
    and $-64, %rax
    mov %rax, LINE_BYTES(%rsp)
    copy_to_stack COLUMN_C, JOB_C(%rdi)
10: mov (%r15), %r11
    mov 8(%r15), %r12
    .if .Lcolumns == 4
        mov 16(%r15), %r13
        mov 24(%r15), %r14
    .endif
    mov AHEAD_DISTANCE(%rsp), %rax
    mov (%r15, %rax), %rsi
    mov 8(%r15, %rax), %rbp
    copy_to_stack HEAD_A, JOB_A(%rdi)
    copy_to_stack HEAD_OFFSET, JOB_B_OFFSET(%rdi)
    copy_to_stack HEAD_C, COLUMN_C(%rsp)
    copy_to_stack HEADS_LEFT, JOB_HEADS(%rdi)
11: dot_tile
    decq HEADS_LEFT(%rsp)
    jz 12f
    add_to_stack HEAD_A, JOB_A_HEAD_BYTES(%rdi)
    add_to_stack HEAD_OFFSET, JOB_B_HEAD_BYTES(%rdi)
    add_to_stack HEAD_C, JOB_C_HEAD_BYTES(%rdi)
    jmp 11b
12: addq $(4 * .Lcolumns), COLUMN_C(%rsp)
    add $(8 * .Lcolumns), %r15
    cmp LIST_END(%rsp), %r15
    jne 10b
.endm

    define_table dot_tiles, dot_tiles, DOT_TILE_ROWS, f32, f16, bf16, fp8, i8
