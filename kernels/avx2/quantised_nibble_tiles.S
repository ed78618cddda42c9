/* The tiles of iop_avx2_nibble_tiles. A step is summed in 16 bits, as sum_narrow_step explains.
 * r8 and rbp are rows 0 and 3 of c, and rbx its stride. */
#include "avx2/quantised_tiles.inc"

.macro start_sums low, high, address:vararg
    vpbroadcastd NARROW_OFFSETS\address, %ymm\high
    vpbroadcastd .Lword\address, %ymm14
    vpmaddubsw %ymm14, %ymm12, %ymm15
    vpmaddubsw %ymm14, %ymm13, %ymm14
    vpaddw %ymm15, %ymm\high, %ymm\low
    vpaddw %ymm14, %ymm\high, %ymm\high
.endm

.macro add_quad low, high, address:vararg
    vpbroadcastd .Lword\address, %ymm14
    vpmaddubsw %ymm14, %ymm12, %ymm15
    vpmaddubsw %ymm14, %ymm13, %ymm14
    vpaddw %ymm15, %ymm\low, %ymm\low
    vpaddw %ymm14, %ymm\high, %ymm\high
.endm

.macro add_to_c_at low, high, address:vararg
    vfmadd213ps \address, %ymm14, %ymm\low
    vfmadd213ps 32\address, %ymm14, %ymm\high
    vmovups %ymm\low, \address
    vmovups %ymm\high, 32\address
.endm

.macro widen_sums low, high, address:vararg
    vpmaddwd %ymm15, %ymm\low, %ymm\low
    vpmaddwd %ymm15, %ymm\high, %ymm\high
    vcvtdq2ps %ymm\low, %ymm\low
    vcvtdq2ps %ymm\high, %ymm\high
.endm

.macro remove_zeros low, high, address:vararg
    vbroadcastss NARROW_SUM\address, %ymm14
    vfmadd231ps %ymm12, %ymm14, %ymm\low
    vfmadd231ps %ymm13, %ymm14, %ymm\high
.endm

.macro add_to_c low, high, address:vararg
    vbroadcastss NARROW_SCALE\address, %ymm14
    vmulps %ymm12, %ymm\low, %ymm\low
    vmulps %ymm13, %ymm\high, %ymm\high
    .if \low == 0
        add_to_c_at \low, \high, (%r8)
    .elseif \low < 6
        add_to_c_at \low, \high, (%r8, %rbx, \low / 2)
    .elseif \low == 6
        add_to_c_at \low, \high, (%rbp)
    .else
        add_to_c_at \low, \high, (%rbp, %rbx, \low / 2 - 3)
    .endif
.endm

.macro load_line offset
    vmovdqa (\offset)(%rax), %ymm12
    vmovdqa (\offset + 32)(%rax), %ymm13
.endm

.macro nibble_tile
    mov NIBBLE_C_BYTES(%r8), %rbx
    mov NIBBLE_HAS_ZEROS(%r8), %r12
    mov NIBBLE_C(%r8), %r8
    lea (%r8, %rbx, 2), %rbp
    add %rbx, %rbp
    .p2align 4
1:  prefetcht1 (%r9)
    load_line 0
    each_row start_sums
    prefetcht1 (%r9, %r10)
    .irp line, 64, 128, 192, 256, 320, 384, 448
        load_line \line
        each_row add_quad
    .endr
    vpbroadcastd .Lones(%rip), %ymm15
    each_row widen_sums
    test %r12, %r12
    jz 2f
    load_line SPREAD_ZEROS
    each_row remove_zeros
2:  load_line SPREAD_SCALES
    each_row add_to_c
    add $SPREAD_STEP_BYTES, %rax
    add $64, %r9
    add $NARROW_STEP_BYTES, %rsi
    add $NARROW_STEP_BYTES, %r11
    dec %rcx
    jg 1b
.endm

    define_tiles nibble_tile, WIDE_TILE_ROWS
