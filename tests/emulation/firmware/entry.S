/* From reset to long mode, and the entries for system calls and exceptions. */
        .section .reset, "ax"
        .code16
        ljmp $0xf000, $real_mode - rom

        .section .text.first, "ax"
rom:
real_mode:
        cli
        lgdtl %cs:gdt_pointer - rom
        mov $0x11, %eax; mov %eax, %cr0
        ljmpl $0x18, $protected_mode

        .code32
protected_mode:
        mov $0x10, %ax; mov %ax, %ds; mov %ax, %es; mov %ax, %ss
        movl $0x2003, 0x1000; movl $0x3003, 0x2000                      /* 2 MiB for now, as one page */
        movl $0x83, 0x3000
        mov $0x1000, %eax; mov %eax, %cr3
        mov $0x40620, %eax; mov %eax, %cr4                              /* PAE, SSE and XSAVE */
        mov $0xc0000080, %ecx; mov $0x101, %eax; xor %edx, %edx; wrmsr  /* long mode and syscall */
        mov $0x80010033, %eax; mov %eax, %cr0
        ljmp $8, $long_mode

        .code64
long_mode:
        mov $0x90000, %esp
        mov $0xe7, %eax; xor %ecx, %ecx; xor %edx, %edx; xsetbv         /* AVX-512 */
        mov $0x20, %ax; ltr %ax
        call start_program

        .macro push_frame
        .irp r, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rsp, rbx, rdx, rcx, rax
        push %\r
        .endr
        mov %rsp, %rdi
        cld
        .endm

        /* Calls `handler` with the frame, and with the vector registers where it can read and change them. */
        .macro handle handler
        push_frame
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        vmovups %zmm\n, saved_vectors + 64 * \n
        .endr
        .irp n, 1,2,3,4,5,6,7
        kmovq %k\n, saved_masks + 8 * \n
        .endr
        call \handler
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        vmovups saved_vectors + 64 * \n, %zmm\n
        .endr
        .irp r, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15  /* rsp is dropped */
        pop %\r
        .endr
        .endm

        .globl system_call_entry, invalid_instruction_entry, protection_fault_entry, page_fault_entry
system_call_entry:
        mov %rsp, 0x5800; mov $0x90000, %esp
        handle on_system_call
        push %r11; popf
        mov 0x5800, %rsp
        jmp *%rcx

invalid_instruction_entry:
        push $0
        handle on_invalid_instruction
        add $8, %rsp
        iretq

protection_fault_entry:
        push_frame
        mov $13, %esi
        call on_fault

page_fault_entry:
        push_frame
        mov $14, %esi
        call on_fault

        /* 64-bit code, data, 32-bit code, and a task state at 0x5000. */
        .balign 8
gdt:    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cf9b000000ffff, 0x0000890050000067, 0
gdt_pointer:
        .word 47
        .long gdt

        .section .note.GNU-stack, "", @progbits
