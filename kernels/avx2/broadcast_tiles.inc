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
