/* The tiles of quantised_tiles.h. In a wide or scaled tile both sides are 16 bits wide when they are multiplied, so
 * nothing can saturate. A split tile multiplies bytes, and keeps two constants in ymm10-11. */
#include "avx2/quantised_tiles.inc"

    .section .rodata
    .p2align 2
.Lsign_bits:
    .long 0x80808080

.macro clear_sums low, high, address:vararg
    vpxor %xmm\low, %xmm\low, %xmm\low
    vpxor %xmm\high, %xmm\high, %xmm\high
.endm

.macro store_sums low, high, address:vararg
    vmovdqa %ymm\low, (32 * \low)(%r8)
    vmovdqa %ymm\high, (32 * \high)(%r8)
.endm

.macro set_to_pair low, high, address:vararg
    vpbroadcastd .Lword\address, %ymm14
    vpmaddwd %ymm12, %ymm14, %ymm\low
    vpmaddwd %ymm13, %ymm14, %ymm\high
.endm

.macro add_pair low, high, address:vararg
    vpbroadcastd .Lword\address, %ymm14
    vpmaddwd %ymm12, %ymm14, %ymm15
    vpmaddwd %ymm13, %ymm14, %ymm14
    vpaddd %ymm15, %ymm\low, %ymm\low
    vpaddd %ymm14, %ymm\high, %ymm\high
.endm

.macro add_quad low, high, address:vararg
    vpbroadcastd .Lword\address, %ymm14
    vpmaddubsw %ymm14, %ymm12, %ymm15
    vpmaddubsw %ymm14, %ymm13, %ymm14
    vpmaddwd %ymm11, %ymm15, %ymm15
    vpmaddwd %ymm11, %ymm14, %ymm14
    vpaddd %ymm15, %ymm\low, %ymm\low
    vpaddd %ymm14, %ymm\high, %ymm\high
.endm

.macro wide_line operation, line, codes:vararg
    vpmovsxbw \line\codes, %ymm12
    vpmovsxbw (\line + 16)\codes, %ymm13
    each_row \operation
.endm

/* It leaves out the words before .Lword, which can only be the step's first. */
.macro wide_quarter codes, ahead
    prefetcht0 \ahead
    prefetcht0 64\ahead
    .irp line, 0, 32, 64, 96
        .if .Lword % 16 == \line / 8
            wide_line add_pair, \line, \codes
        .endif
    .endr
.endm

.macro make_quads line, codes:vararg
    vpxor \line\codes, %ymm10, %ymm13
    vpxor (\line + 32)\codes, %ymm10, %ymm14
    vpunpcklwd %ymm14, %ymm13, %ymm12
    vpunpckhwd %ymm14, %ymm13, %ymm13
.endm

.macro split_quarter codes, ahead
    .irp line, 0, 64
        prefetcht0 \line\ahead
        make_quads \line, \codes
        each_row add_quad
    .endr
.endm

/* In these two, rbp walks the quads. */
.macro leading_quarter codes, ahead
    .irp line, 0, 64
        .if .Lword < 16
            prefetcht1 \line\ahead
        .endif
        make_quads \line, \codes
        vmovdqa %ymm12, (16 * .Lword)(%rbp)
        vmovdqa %ymm13, (16 * .Lword + 32)(%rbp)
        each_row add_quad
    .endr
    .if .Lword == 32
        add $512, %rbp
    .endif
.endm

.macro following_quarter codes, ahead
    .irp line, 0, 64
        .if .Lword < 8
            prefetcht1 \line\ahead
        .endif
        vmovdqa (16 * .Lword)(%rbp), %ymm12
        vmovdqa (16 * .Lword + 32)(%rbp), %ymm13
        each_row add_quad
    .endr
    .if .Lword == 32
        add $512, %rbp
    .endif
.endm

.macro step quarter, step_bytes
    \quarter "(%rax)", "(%r9)"
    \quarter "(%rax, %r10)", "(%r9, %r10)"
    \quarter "(%rax, %r10, 2)", "(%r9, %r10, 2)"
    \quarter "(%rax, %rbx)", "(%r9, %rbx)"
    sub $-128, %rax
    add WALK_AHEAD_STEP(%rdi), %r9
    add $\step_bytes, %rsi
    .if .Lrows > 3
        add $\step_bytes, %r11
    .endif
.endm

.macro sum_steps quarter, step_bytes
    each_row clear_sums
    .set .Lword, 0
    .p2align 4
1:  step \quarter, \step_bytes
    dec %rcx
    jg 1b
    each_row store_sums
.endm

.macro wide_tile
    sum_steps wide_quarter, WIDE_STEP_BYTES
.endm

.macro sum_quads quarter
    vpbroadcastd .Lsign_bits(%rip), %ymm10
    vpbroadcastd .Lones(%rip), %ymm11
    lea (64 * SPLIT_TILE_ROWS)(%r8), %rbp
    sum_steps \quarter, 32
.endm

.macro split_tile
    sum_quads split_quarter
.endm

.macro leading_tile
    sum_quads leading_quarter
.endm

.macro following_tile
    sum_quads following_quarter
.endm

/* ---- the scaled tile ----
 * r8 is its scaled_spans, and r12 walks their scales. rbp counts a span's steps, and then walks down c. */

.macro load_scales
    prefetcht0 512(%r12)
    cmpl $SCALES_F16, SPANS_SCALE_DTYPE(%r8)
    jl 4f
    je 5f
    vpmovzxwd (%r12), %ymm12
    vpmovzxwd 16(%r12), %ymm13
    vpslld $16, %ymm12, %ymm12
    vpslld $16, %ymm13, %ymm13
    jmp 6f
5:  vcvtph2ps (%r12), %ymm12
    vcvtph2ps 16(%r12), %ymm13
    jmp 6f
4:  vmovups (%r12), %ymm12
    vmovups 32(%r12), %ymm13
    add $32, %r12
6:  add $32, %r12
.endm

.macro add_to_c low, high, address:vararg
    vbroadcastss .Lword\address, %ymm14
    vcvtdq2ps %ymm\low, %ymm\low
    vcvtdq2ps %ymm\high, %ymm\high
    vmulps %ymm12, %ymm\low, %ymm\low
    vmulps %ymm13, %ymm\high, %ymm\high
    vfmadd213ps (%rbp), %ymm14, %ymm\low
    vfmadd213ps 32(%rbp), %ymm14, %ymm\high
    vmovups %ymm\low, (%rbp)
    vmovups %ymm\high, 32(%rbp)
    .if \high + 1 < 2 * .Lrows
        add SPANS_C_BYTES(%r8), %rbp
    .endif
.endm

.macro scaled_tile
    mov SPANS_SCALES(%r8), %r12
    jmp 2f
    .p2align 4
1:  .set .Lword, 0
    wide_line add_pair, 0, (%rax)
    jmp 3f
2:  mov %rcx, %rbp
    .set .Lword, 0
    wide_line set_to_pair, 0, (%rax)
3:  step wide_quarter, WIDE_STEP_BYTES
    dec %rbp
    jg 1b
    load_scales
    mov SPANS_C(%r8), %rbp
    .set .Lword, -4 /* the last step's scale */
    each_row add_to_c
    decl SPANS_COUNT(%r8)
    jg 2b
.endm

    define_tiles wide_tile, WIDE_TILE_ROWS
    define_tiles scaled_tile, WIDE_TILE_ROWS
    define_tiles split_tile, SPLIT_TILE_ROWS
    define_tiles leading_tile, SPLIT_TILE_ROWS
    define_tiles following_tile, SPLIT_TILE_ROWS
