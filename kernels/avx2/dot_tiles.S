/* Tiles of dot products, for a b whose rows run along the depth, as keys and stored weights do. Each lane sums every
 * eighth product and the lanes are added at the end, so b is read once, in place and in order.
 *
 * Columns go in pairs, with their values in ymm12 and ymm13 (and ymm10 and ymm11, if no sums need those) and a's in
 * ymm14. Up to two rows a tile has two pairs, to have enough independent sums. Plain tiles take one head; woven ones
 * take them all, and need no strides for a and c.
 *
 * r8: a; if it is plain, r10, r9 and r13 hold 1, 3 and 5 times its stride. r11-r14: the rows of b. rdx: the offset in
 * them, up to rcx. rsi, rbp and, if woven, r9 and r10: the rows ahead. r15: the place in the list of rows. */
#include "avx2/tiles.inc"

#define TAILS 0 /* on the stack: each column's last, partial sixteen, padded with zeros, 64 bytes apart */
#define HEAD_A 256
#define HEAD_OFFSET 264
#define HEAD_C 272
#define COLUMN_C 280
#define LIST_END 288
#define AHEAD_DISTANCE 296 /* from the list of rows to that of the rows ahead */
#define TURN_BYTES 304     /* of a row's whole turns */
#define TAIL_BYTES 312

#define TURN_STEPS 4

.macro load_a row, step, half
    .if .Lwoven
        vmovups (64 * (.Lrows * \step + \row) + 32 * \half)(%r8), %ymm14
    .elseif \row == 0
        vmovups (64 * \step + 32 * \half)(%r8), %ymm14
    .elseif \row == 3
        vmovups (64 * \step + 32 * \half)(%r8, %r9), %ymm14
    .elseif \row == 5
        vmovups (64 * \step + 32 * \half)(%r8, %r13), %ymm14
    .else
        vmovups (64 * \step + 32 * \half)(%r8, %r10, \row), %ymm14
    .endif
.endm

.macro dot_row row, first, second, operation, step, half, first_values, second_values
    .if \row < .Lrows
        load_a \row, \step, \half
        \operation %ymm\first_values, %ymm14, %ymm\first
        \operation %ymm\second_values, %ymm14, %ymm\second
    .endif
.endm

.macro dot_rows pair, arguments:vararg
    .if \pair == 0
        dot_row 0, 0, 1, \arguments
        dot_row 1, 2, 3, \arguments
        dot_row 2, 4, 5, \arguments
        dot_row 3, 6, 7, \arguments
        dot_row 4, 8, 9, \arguments
        dot_row 5, 10, 11, \arguments
    .else
        dot_row 0, 4, 5, \arguments
        dot_row 1, 6, 7, \arguments
    .endif
.endm

/* Sixteen values of two columns, which lie `first_at` and `second_at` past their registers and the index. */
.macro dot_pair pair, operation, step, first_at, first, second_at, second, index
    .if .Lrows < 6
        load_b 10, 11, \first_at, (%\first,\index)
        load_b 12, 13, \second_at, (%\second,\index)
        dot_rows \pair, \operation, \step, 0, 10, 12
        dot_rows \pair, vfmadd231ps, \step, 1, 11, 13
    .else
        load_half_of_b 12, 14, 0, \first_at, (%\first,\index)
        load_half_of_b 13, 14, 0, \second_at, (%\second,\index)
        dot_rows \pair, \operation, \step, 0, 12, 13
        load_half_of_b 12, 14, 1, \first_at, (%\first,\index)
        load_half_of_b 13, 14, 1, \second_at, (%\second,\index)
        dot_rows \pair, vfmadd231ps, \step, 1, 12, 13
    .endif
.endm

/* `step` sixteens past the pointers. The first step of a tile multiplies, which spares it clearing the sums. */
.macro dot_step operation, step, first, second
    dot_pair 0, \operation, \step, (\step*.Lsixteen), \first, (\step*.Lsixteen), \second, %rdx
    .if .Lcolumns == 4
        dot_pair 1, \operation, \step, (\step*.Lsixteen), r13, (\step*.Lsixteen), r14, %rdx
    .endif
.endm

.macro advance steps
    .if .Lwoven
        add $(64 * .Lrows * \steps), %r8
    .else
        add $(64 * \steps), %r8
    .endif
    add $(.Lsixteen * \steps), %rdx
.endm

.macro prefetch_ahead offset, first, second
    prefetcht0 \offset(%\first, %rdx)
    prefetcht0 \offset(%\second, %rdx)
    .if .Lcolumns == 4 && .Lwoven
        prefetcht0 \offset(%r9, %rdx)
        prefetcht0 \offset(%r10, %rdx)
    .elseif .Lcolumns == 4
        prefetcht0 \offset(%r9, %rdx)
        mov AHEAD_DISTANCE(%rsp), %rax
        mov 24(%r15, %rax), %rax
        prefetcht0 \offset(%rax, %rdx)
    .endif
.endm

/* rax is the offset of the row's end. */
.macro copy_tail column, row
    vmovups JOB_TAIL_MASKS(%rdi), %ymm14
    vmaskmovps (%\row, %rdx), %ymm14, %ymm12
    .if .Ltype == .Lf32
        vmovups (JOB_TAIL_MASKS + 32)(%rdi), %ymm14
        vmaskmovps 32(%\row, %rdx), %ymm14, %ymm13
        vmovups %ymm13, (TAILS + 64 * \column + 32)(%rsp)
    .else
        vpbroadcastw -2(%\row, %rax), %ymm13
        vpand (JOB_TAIL_MASKS + 32)(%rdi), %ymm13, %ymm13
        vpor %ymm13, %ymm12, %ymm12
    .endif
    vmovups %ymm12, (TAILS + 64 * \column)(%rsp)
.endm

.macro dot_tail first, second
    mov TAIL_BYTES(%rsp), %rax
    add %rdx, %rax
    copy_tail 0, \first
    copy_tail 1, \second
    .if .Lcolumns == 4
        copy_tail 2, r13
        copy_tail 3, r14
    .endif
    xor %eax, %eax
    dot_pair 0, vfmadd231ps, 0, TAILS, rsp, (TAILS+64), rsp, %rax
    .if .Lcolumns == 4
        dot_pair 1, vfmadd231ps, 0, (TAILS+128), rsp, (TAILS+192), rsp, %rax
    .endif
.endm

.macro fold_two s0, s1, to
    vunpcklps %ymm\s1, %ymm\s0, %ymm\to
    vunpckhps %ymm\s1, %ymm\s0, %ymm14
    vaddps %ymm14, %ymm\to, %ymm\to
.endm

/* Leaves the totals of two or four sums in xmm12, each added in the same order. */
.macro totals s0, s1, s2, s3
    fold_two \s0, \s1, 12
    .ifb \s2
        vunpckhpd %ymm12, %ymm12, %ymm14
    .else
        fold_two \s2, \s3, 13
        vshufps $0x4e, %ymm13, %ymm12, %ymm14
        vblendps $0xcc, %ymm13, %ymm12, %ymm12
    .endif
    vaddps %ymm14, %ymm12, %ymm12
    vextractf128 $1, %ymm12, %xmm14
    vaddps %xmm14, %xmm12, %xmm12
.endm

/* Plain tiles walk rax down the rows of c. */
.macro store_row operation, row, column
    .if .Lwoven
        \operation %xmm12, (\row * SCORE_ROW_BYTES + 4 * \column)(%rax)
    .else
        \operation %xmm12, (%rax)
        .if \row + 1 < .Lrows
            add JOB_C_BYTES(%rdi), %rax
        .endif
    .endif
.endm

.macro store_two_rows row, column, s0, s1, s2, s3
    .if \row + 1 < .Lrows
        totals \s0, \s1, \s2, \s3
        store_row vmovlps, \row, \column
        store_row vmovhps, (\row+1), \column
    .elseif \row < .Lrows
        totals \s0, \s1
        store_row vmovlps, \row, \column
    .endif
.endm

.macro store_totals column
    mov HEAD_C(%rsp), %rax
    .if .Lcolumns == 4
        totals 0, 1, 4, 5
        store_row vmovups, 0, 0
        .if .Lrows == 2
            totals 2, 3, 6, 7
            store_row vmovups, 1, 0
        .endif
    .else
        store_two_rows 0, \column, 0, 1, 2, 3
        store_two_rows 2, \column, 4, 5, 6, 7
        store_two_rows 4, \column, 8, 9, 10, 11
    .endif
.endm

/* Starts from r8 and rdx. */
.macro dot_tile column, first, second, first_ahead, second_ahead
    mov TURN_BYTES(%rsp), %rcx
    add %rdx, %rcx
    cmp %rdx, %rcx
    je 6f
    dot_step vmulps, 0, \first, \second
    jmp 2f
6:  .irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
        .if \sum < .Lrows * .Lcolumns || \sum < 6
            vxorps %xmm\sum, %xmm\sum, %xmm\sum
        .endif
    .endr
    jmp 7f
    .p2align 4
1:  dot_step vfmadd231ps, 0, \first, \second
2:  .if !.Lwoven
        beat 1
    .endif
    prefetch_ahead 0, \first_ahead, \second_ahead
    .irp step, 1, 2, 3
        .if (\step * .Lsixteen) % 64 == 0
            prefetch_ahead (\step*.Lsixteen), \first_ahead, \second_ahead
        .endif
        dot_step vfmadd231ps, \step, \first, \second
    .endr
    advance TURN_STEPS
    cmp %rdx, %rcx
    jne 1b
    testb $(16 * TURN_STEPS - 1), JOB_DEPTH(%rdi)
    jz 4f
7:  .if !.Lwoven
        beat 1
    .endif
    mov JOB_DEPTH(%rdi), %ecx
    and $(16 * TURN_STEPS - 16), %ecx
    jz 3f
5:  prefetch_ahead 0, \first_ahead, \second_ahead
    dot_step vfmadd231ps, 0, \first, \second
    advance 1
    sub $16, %ecx
    jnz 5b
3:  .if .Lsixteen > 16
        testb $15, JOB_DEPTH(%rdi)
        jz 4f
        prefetch_ahead 0, \first_ahead, \second_ahead
        dot_tail \first, \second
    .endif
4:  store_totals \column
.endm

.macro start_columns
    .set .Lcolumns, 2
    .if .Lrows <= 2
        .set .Lcolumns, 4
    .endif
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
    and $-(TURN_STEPS * .Lsixteen), %rax
    mov %rax, TURN_BYTES(%rsp)
.endm

/* Leaves the distance to the list ahead in rax. */
.macro load_rows count
    mov AHEAD_DISTANCE(%rsp), %rax
    mov (%r15), %r11
    mov 8(%r15), %r12
    mov (%r15, %rax), %rsi
    mov 8(%r15, %rax), %rbp
    .if \count == 4
        mov 16(%r15), %r13
        mov 24(%r15), %r14
        mov 16(%r15, %rax), %r9
    .endif
.endm

.macro plain_tiles
    start_columns
    mov JOB_A_BYTES(%rdi), %r10
    lea (%r10, %r10, 2), %r9
    lea (%r10, %r10, 4), %r13
    copy_to_stack HEAD_C, JOB_C(%rdi)
10: load_rows .Lcolumns
    mov JOB_A(%rdi), %r8
    mov JOB_B_OFFSET(%rdi), %rdx
    dot_tile 0, r11, r12, rsi, rbp
    addq $(4 * .Lcolumns), HEAD_C(%rsp)
    add $(8 * .Lcolumns), %r15
    cmp LIST_END(%rsp), %r15
    jne 10b
.endm

/* Four columns meet all heads before the next do, which is the order of a token-major cache's memory. rbx counts the
 * heads. */
.macro woven_tiles
    start_columns
    copy_to_stack COLUMN_C, JOB_C(%rdi)
10: load_rows 4
    mov 24(%r15, %rax), %r10
    copy_to_stack HEAD_C, COLUMN_C(%rsp)
    mov JOB_HEADS(%rdi), %rbx
    mov JOB_A(%rdi), %r8
    xor %edx, %edx
11: mov %r8, HEAD_A(%rsp)
    mov %rdx, HEAD_OFFSET(%rsp)
    dot_tile 0, r11, r12, rsi, rbp
    .if .Lcolumns == 2
        mov HEAD_A(%rsp), %r8
        mov HEAD_OFFSET(%rsp), %rdx
        dot_tile 2, r13, r14, r9, r10
    .endif
    mov HEAD_A(%rsp), %r8
    mov HEAD_OFFSET(%rsp), %rdx
    add JOB_A_HEAD_BYTES(%rdi), %r8
    add JOB_B_HEAD_BYTES(%rdi), %rdx
    addq $(.Lrows * SCORE_ROW_BYTES), HEAD_C(%rsp)
    dec %rbx
    jnz 11b
    addq $16, COLUMN_C(%rsp)
    add $32, %r15
    cmp LIST_END(%rsp), %r15
    jne 10b
.endm

    .set .Lwoven, 0
    define_table dot_tiles, plain_tiles, TILE_ROWS, f32, f16, bf16, fp8, i8
    .set .Lwoven, 1
    define_table woven_dot_tiles, woven_tiles, TILE_ROWS, f32, f16, bf16, fp8, i8
