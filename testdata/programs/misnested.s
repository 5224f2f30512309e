# Debug information in which an inlined call has code outside the call around it, as GCC's may:
#
#   main+0   outer
#   main+1   neither
#   main+2   inner, which is inside `outer` though `outer` does not list its code
#   main+3   neither
        .file 1 "misnested.c"
        .text
        .globl main
        .type main, @function
main:   .loc 1 20
        nop
        .loc 1 11
        nop
        .loc 1 30
        nop
        .loc 1 12
        xor %eax, %eax
        ret
.Lend:  .size main, . - main

        .section .debug_abbrev, "", @progbits
.Labbreviations:
        # A code, a tag, whether it has children, then pairs of attribute and form.
        .byte 1, 0x11, 1                # DW_TAG_compile_unit
        .byte 0x10, 0x17                # DW_AT_stmt_list
        .byte 0x11, 0x01, 0x12, 0x07    # DW_AT_low_pc, DW_AT_high_pc
        .byte 0, 0
        .byte 2, 0x2e, 1                # DW_TAG_subprogram
        .byte 0x03, 0x08                # DW_AT_name
        .byte 0x11, 0x01, 0x12, 0x07
        .byte 0, 0
        .byte 3, 0x1d, 1                # DW_TAG_inlined_subroutine
        .byte 0x03, 0x08
        .byte 0x11, 0x01, 0x12, 0x07
        .byte 0x58, 0x0b, 0x59, 0x0b    # DW_AT_call_file, DW_AT_call_line
        .byte 0, 0
        .byte 0

        .section .debug_info, "", @progbits
        .long .Lunit_end - .Lunit
.Lunit: .short 4                        # The version
        .long .Labbreviations
        .byte 8                         # The size of an address
        .byte 1
        .long .Llines
        .quad main, .Lend - main
        .byte 2
        .asciz "main"
        .quad main, .Lend - main
        .byte 3
        .asciz "outer"
        .quad main, 1
        .byte 1, 10
        .byte 3
        .asciz "inner"
        .quad main + 2, 1
        .byte 1, 21
        .byte 0, 0, 0, 0                # The end of each list of children
.Lunit_end:

        .section .debug_line, "", @progbits
.Llines:
        .section .note.GNU-stack, "", @progbits
