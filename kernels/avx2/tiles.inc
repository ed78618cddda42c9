/* What the assembly tiles share. A tile function takes a tile_job in rdi, and is generated for each type of b and
 * each number of rows, which the symbols .Ltype and .Lrows hold while it is assembled.
 *
 * ymm0-11 are sums. ymm15 is zero, to widen bf16 with. rbx counts down the beats to the next prefetch. */
#include "avx2/tiles.h"

#if defined(__CET__)
#include <cet.h>
#else
#define _CET_ENDBR
#endif

    .set .Lf32, 0
    .set .Lf16, 1
    .set .Lbf16, 2
    .set .Lfp8, 3
    .set .Li8, 4

    .section .rodata
    .p2align 5
.Lfp8_unit:
    .fill 16, 2, 0x80
.Lf16_top_exponent_bit:
    .fill 16, 2, 0x4000

/* Sixteen values of b into the registers numbered `low` and `high`, in the order of load_operand. */
.macro load_b low, high, offset, address:vararg
    .if .Ltype == .Lf32
        vmovups (\offset)\address, %ymm\low
        vmovups (\offset + 32)\address, %ymm\high
    .elseif .Ltype == .Lf16
        vcvtph2ps (\offset)\address, %ymm\low
        vcvtph2ps (\offset + 16)\address, %ymm\high
    .elseif .Ltype == .Lbf16
        vpunpcklwd (\offset)\address, %ymm15, %ymm\low
        vpunpckhwd (\offset)\address, %ymm15, %ymm\high
    .elseif .Ltype == .Lfp8 /* as widen_bytes does */
        vpmovsxbw (\offset)\address, %ymm\low
        vpsllw $7, %ymm\low, %ymm\low
        vpaddw .Lfp8_unit(%rip), %ymm\low, %ymm\high
        vpand .Lf16_top_exponent_bit(%rip), %ymm\high, %ymm\high
        vpxor %ymm\high, %ymm\low, %ymm\high
        vcvtph2ps %xmm\high, %ymm\low
        vextracti128 $1, %ymm\high, %xmm\high
        vcvtph2ps %xmm\high, %ymm\high
    .else
        vpmovsxbd (\offset)\address, %ymm\low
        vpmovsxbd (\offset + 8)\address, %ymm\high
        vcvtdq2ps %ymm\low, %ymm\low
        vcvtdq2ps %ymm\high, %ymm\high
    .endif
.endm

/* The low (0) or the high (1) register of load_b alone. */
.macro load_half_of_b to, spare, half, offset, address:vararg
    .if .Ltype == .Lf32
        vmovups (\offset + 32 * \half)\address, %ymm\to
    .elseif .Ltype == .Lf16
        vcvtph2ps (\offset + 16 * \half)\address, %ymm\to
    .elseif .Ltype == .Lbf16 && \half == 0
        vpunpcklwd (\offset)\address, %ymm15, %ymm\to
    .elseif .Ltype == .Lbf16
        vpunpckhwd (\offset)\address, %ymm15, %ymm\to
    .elseif .Ltype == .Lfp8
        vpmovsxbw (\offset + 8 * \half)\address, %xmm\to
        vpsllw $7, %xmm\to, %xmm\to
        vpaddw .Lfp8_unit(%rip), %xmm\to, %xmm\spare
        vpand .Lf16_top_exponent_bit(%rip), %xmm\spare, %xmm\spare
        vpxor %xmm\spare, %xmm\to, %xmm\to
        vcvtph2ps %xmm\to, %ymm\to
    .else
        vpmovsxbd (\offset + 8 * \half)\address, %ymm\to
        vcvtdq2ps %ymm\to, %ymm\to
    .endif
.endm

.macro copy_to_stack place, source
    mov \source, %rax
    mov %rax, \place(%rsp)
.endm

/* Counts `beats`, and prefetches the next chunk when they are due. Uses rax. */
.macro beat beats
    sub $(\beats), %rbx
    jg 9f
    call prefetch_chunk
9:
.endm

.macro define_prefetch_chunk
    .p2align 4
prefetch_chunk:
    .cfi_startproc
    mov JOB_RUN(%rdi), %rax
    cmp JOB_RUNS_END(%rdi), %rax
    je 2f
    add JOB_PERIOD(%rdi), %rbx
    mov (%rax), %rax
    add JOB_RUN_OFFSET(%rdi), %rax
    .irp line, 0, 64, 128, 192
        prefetcht0 \line(%rax)
    .endr
    mov JOB_RUN_OFFSET(%rdi), %rax
    add $CHUNK_BYTES, %rax
    cmp JOB_RUN_BYTES(%rdi), %rax
    jl 1f
    addq $8, JOB_RUN(%rdi)
    xor %eax, %eax
1:  mov %rax, JOB_RUN_OFFSET(%rdi)
    test %rbx, %rbx
    jle prefetch_chunk
    ret
2:  mov $0x7fffffff, %ebx
    ret
    .cfi_endproc
.endm

/* Room on the stack for a function's own use. */
#define FRAME_BYTES 328

.macro define_function name, body, type, rows
    .set .Ltype, .L\type
    .set .Lrows, \rows
    .set .Lsixteen, 32 /* the bytes of sixteen values of b */
    .if .Ltype == .Lf32
        .set .Lsixteen, 64
    .elseif .Ltype >= .Lfp8
        .set .Lsixteen, 16
    .endif
    .text
    .p2align 6
    .type \name\()_\type\()_\rows, @function
\name\()_\type\()_\rows:
    .cfi_startproc
    _CET_ENDBR
    .irp register, rbx, rbp, r12, r13, r14, r15
        push %\register
        .cfi_adjust_cfa_offset 8
        .cfi_rel_offset %\register, 0
    .endr
    sub $FRAME_BYTES, %rsp
    .cfi_adjust_cfa_offset FRAME_BYTES
    vpxor %xmm15, %xmm15, %xmm15
    mov JOB_COUNTDOWN(%rdi), %rbx
    \body
    mov %rbx, JOB_COUNTDOWN(%rdi)
    vzeroupper
    add $FRAME_BYTES, %rsp
    .cfi_adjust_cfa_offset -FRAME_BYTES
    .irp register, r15, r14, r13, r12, rbp, rbx
        pop %\register
        .cfi_adjust_cfa_offset -8
    .endr
    ret
    .cfi_endproc
    .size \name\()_\type\()_\rows, . - \name\()_\type\()_\rows
    .section .data.rel.ro, "aw"
    .quad \name\()_\type\()_\rows
    .text
.endm

/* The table iop_avx2_NAME of tiles.h, and its functions. */
.macro define_table name, body, most_rows, types:vararg
    .section .data.rel.ro, "aw"
    .p2align 3
    .globl iop_avx2_\name
    .hidden iop_avx2_\name
iop_avx2_\name:
    .irp type, \types
        .irp rows, 1, 2, 3, 4, 5, 6
            .if \rows <= \most_rows
                define_function \name, \body, \type, \rows
            .endif
        .endr
    .endr
.endm

    .section .note.GNU-stack, "", @progbits
    .text
    define_prefetch_chunk
