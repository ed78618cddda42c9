/* Tiles whose b is a list of rows that come from memory, as values do in decode. Four rows are read side by side, each
 * once and in order through all heads, so the sums cannot stay in registers. Sixteen columns of b do (ymm0-7), and the
 * rows of c pass through ymm8 and ymm9. The first row of a stays in ymm11-14. The depth is a multiple of four.
 *
 * r11-r14: the rows of b. rsi, rbp, r9, r10: the rows ahead. rdx: the offset in them, up to rcx. r8: a, whose stride is
 * fixed. rax: c, with r15, rbx and rdi holding 1, 3 and 5 times its stride. */
#include "avx2/tiles.inc"

#define JOB 0 /* on the stack */
#define LIST_OFFSET 8
#define HEADS_LEFT 16
#define LINE_BYTES 24 /* of a head's whole cache lines */
#define REST_BYTES 32
#define NEXT_B 40 /* from the end of a head to the next head */
#define NEXT_C 48
#define A_HEAD_BYTES 56

.macro add_key factor, low, high
    vfmadd231ps %ymm\low, %ymm\factor, %ymm8
    vfmadd231ps %ymm\high, %ymm\factor, %ymm9
.endm

.macro broadcast_score row, key, to
    vbroadcastss (\row * SCORE_ROW_BYTES + 4 * \key)(%r8), %ymm\to
.endm

.macro listed_row row, offset, address:vararg
    .if \row == 0
        vmovups (\offset)\address, %ymm8
        vmovups (\offset + 32)\address, %ymm9
        add_key 11, 0, 1
        add_key 12, 2, 3
        add_key 13, 4, 5
        add_key 14, 6, 7
    .elseif \row < .Lrows
        broadcast_score \row, 0, 8
        broadcast_score \row, 0, 9
        vfmadd213ps (\offset)\address, %ymm0, %ymm8
        vfmadd213ps (\offset + 32)\address, %ymm1, %ymm9
        broadcast_score \row, 1, 10
        add_key 10, 2, 3
        broadcast_score \row, 2, 10
        add_key 10, 4, 5
        broadcast_score \row, 3, 10
        add_key 10, 6, 7
    .endif
    .if \row < .Lrows
        vmovups %ymm8, (\offset)\address
        vmovups %ymm9, (\offset + 32)\address
    .endif
.endm

/* Sixteen columns, `tile` sixteens past the pointers. */
.macro listed_tile tile
    load_b 0, 1, (\tile*.Lsixteen), (%r11,%rdx)
    load_b 2, 3, (\tile*.Lsixteen), (%r12,%rdx)
    load_b 4, 5, (\tile*.Lsixteen), (%r13,%rdx)
    load_b 6, 7, (\tile*.Lsixteen), (%r14,%rdx)
    listed_row 0, (64*\tile), (%rax)
    listed_row 1, (64*\tile), (%rax,%r15)
    listed_row 2, (64*\tile), (%rax,%r15,2)
    listed_row 3, (64*\tile), (%rax,%rbx)
    listed_row 4, (64*\tile), (%rax,%r15,4)
    listed_row 5, (64*\tile), (%rax,%rdi)
.endm

/* Runs over `bytes` of b, which may be 0, in turns of `tiles`. */
.macro listed_turns tiles, bytes
    add \bytes(%rsp), %rcx
    cmp %rdx, %rcx
    je 2f
    .p2align 4
1:  .irp ahead, rsi, rbp, r9, r10
        prefetcht0 (%\ahead, %rdx)
    .endr
    .irp tile, 0, 1, 2, 3
        .if \tile < \tiles
            listed_tile \tile
        .endif
    .endr
    add $(64 * \tiles), %rax
    add $(.Lsixteen * \tiles), %rdx
    cmp %rdx, %rcx
    jne 1b
2:
.endm

.macro load_four list, first, second, third, fourth
    mov \list(%rdi), %rax
    mov (%rax, %rcx), %\first
    mov 8(%rax, %rcx), %\second
    mov 16(%rax, %rcx), %\third
    mov 24(%rax, %rcx), %\fourth
.endm

.macro listed_tiles
    mov %rdi, JOB(%rsp)
    imul $(.Lsixteen / 16), JOB_COLUMNS(%rdi), %rax
    mov JOB_B_HEAD_BYTES(%rdi), %rcx
    sub %rax, %rcx
    mov %rcx, NEXT_B(%rsp)
    mov %rax, REST_BYTES(%rsp)
    andq $63, REST_BYTES(%rsp)
    and $-64, %rax
    mov %rax, LINE_BYTES(%rsp)
    imul $-4, JOB_COLUMNS(%rdi), %rax
    add JOB_C_HEAD_BYTES(%rdi), %rax
    mov %rax, NEXT_C(%rsp)
    copy_to_stack A_HEAD_BYTES, JOB_A_HEAD_BYTES(%rdi)
    mov JOB_C_BYTES(%rdi), %r15
    lea (%r15, %r15, 2), %rbx
    xor %ecx, %ecx
10: mov %rcx, LIST_OFFSET(%rsp)
    load_four JOB_B, r11, r12, r13, r14
    load_four JOB_AHEAD, rsi, rbp, r9, r10
    shr $1, %rcx
    mov JOB_A(%rdi), %r8
    add %rcx, %r8
    copy_to_stack HEADS_LEFT, JOB_HEADS(%rdi)
    mov JOB_C(%rdi), %rax
    mov JOB_B_OFFSET(%rdi), %rdx
    lea (%r15, %r15, 4), %rdi
11: broadcast_score 0, 0, 11
    broadcast_score 0, 1, 12
    broadcast_score 0, 2, 13
    broadcast_score 0, 3, 14
    mov %rdx, %rcx
    listed_turns (64/.Lsixteen), LINE_BYTES
    .if .Lsixteen < 64
        listed_turns 1, REST_BYTES
    .endif
    add NEXT_B(%rsp), %rdx
    add NEXT_C(%rsp), %rax
    add A_HEAD_BYTES(%rsp), %r8
    decq HEADS_LEFT(%rsp)
    jnz 11b
    mov JOB(%rsp), %rdi
    mov LIST_OFFSET(%rsp), %rcx
    add $32, %rcx
    imul $8, JOB_DEPTH(%rdi), %rax
    cmp %rax, %rcx
    jne 10b
    mov JOB_COUNTDOWN(%rdi), %rbx
.endm

    define_table listed_tiles, listed_tiles, TILE_ROWS, f32, f16, bf16, fp8, i8
