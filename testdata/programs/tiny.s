# So small that, linked with -z noseparate-code, its code and its data share one page of the file.
    .text
    .globl _start
_start:
    call leave
leave:
    mov $60, %eax
    mov status(%rip), %edi
    syscall

    .data
status:
    .long 0

    .section .note.GNU-stack, "", @progbits
