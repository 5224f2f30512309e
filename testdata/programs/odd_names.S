// A function whose name would run as script, or break a label, wherever it were not kept as text.
        .text
        .type   "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'>&amp;\\N=/", @function
"</script><script>window.ran=1</script><img src=x onerror='window.ran=1'>&amp;\\N=/":
1:      mov     $200000, %ecx
2:      dec     %ecx
        jnz     2b
        ret
        .size   "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'>&amp;\\N=/", . - 1b

        .globl  main
        .type   main, @function
main:   call    1b
        xor     %eax, %eax
        ret
        .size   main, . - main

        .section .note.GNU-stack, "", @progbits
