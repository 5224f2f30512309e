// Loops of every shape, with known trip counts. Each round calls them as `round` shows.
// With no argument there is one round; with one, as many as it says.
        .intel_syntax noprefix
        .text

#define FUNCTION(name) .globl name; .type name, @function; .p2align 4; name:
#define END(name) .size name, . - name

// 3 outer trips, of 3, 2 and 1 inner trips.
FUNCTION(nested)
        mov     ecx, 3
1:      mov     edx, ecx
2:      dec     edx
        jnz     2b
        dec     ecx
        jnz     1b
        ret
END(nested)

// Entered at its test, so the back edge is a fall-through. edi + 1 trips.
FUNCTION(rotated)
        jmp     2f
1:      dec     edi
2:      test    edi, edi
        jnz     1b
        ret
END(rotated)

// edi trips, but at most 10.
FUNCTION(early_exit)
        mov     ecx, 10
1:      dec     edi
        jz      2f
        dec     ecx
        jnz     1b
        xor     eax, eax
        ret
2:      mov     eax, 1
        ret
END(early_exit)

// edi trips, each of which calls itself with edi - 1 unless that is 0.
FUNCTION(recursive)
        push    rbx
        push    rbp
        mov     ebx, edi
        lea     ebp, [rdi - 1]
1:      mov     edi, ebp
        test    edi, edi
        jz      2f
        call    recursive
2:      dec     ebx
        jnz     1b
        pop     rbp
        pop     rbx
        ret
END(recursive)

// Entered at its second half if esi is set. Whichever half it was entered at runs edi times.
FUNCTION(irreducible)
        test    esi, esi
        jnz     2f
1:      inc     eax
2:      dec     edi
        jnz     1b
        ret
END(irreducible)

// 12 trips, which take the three cases in turn; the fourth never runs.
FUNCTION(jump_table)
        mov     ecx, 12
        lea     rsi, [rip + cases]
        xor     edx, edx
1:      movsxd  rax, dword ptr [rsi + 4 * rdx]
        add     rax, rsi
        jmp     rax
2:      mov     edx, 1
        jmp     6f
3:      mov     edx, 2
        jmp     6f
4:      xor     edx, edx
        jmp     6f
5:      ud2
6:      dec     ecx
        jnz     1b
        ret
END(jump_table)
        .section .rodata
cases:  .long   2b - cases, 3b - cases, 4b - cases, 5b - cases
        .text

// 8 trips, 2 of which go through the cold part. Its jump back is no loop.
FUNCTION(split)
        mov     ecx, 8
1:      test    ecx, 3
        jz      split.cold
2:      dec     ecx
        jnz     1b
        ret
END(split)
        .section .text.unlikely, "ax", @progbits
        .type   split.cold, @function
split.cold:
        inc     eax
        jmp     2b
END(split.cold)
        .text

// edi trips.
FUNCTION(counted)
        xor     eax, eax
1:      inc     eax
        cmp     eax, edi
        jb      1b
        ret
END(counted)

.macro with function, first=0, second=0
        mov     edi, \first
        mov     esi, \second
        call    \function
.endm

FUNCTION(round)
        with    nested
        with    rotated, 4
        with    rotated, 0
        with    early_exit, 3
        with    early_exit, 50
        with    recursive, 3
        with    irreducible, 4, 0
        with    irreducible, 4, 0
        with    irreducible, 7, 1
        with    jump_table
        with    split
        with    counted, 1500
        ret
END(round)

FUNCTION(main)
        push    rbx
        mov     ebx, 1
        cmp     edi, 1
        je      1f
        mov     rdi, [rsi + 8]
        call    atoi@PLT
        mov     ebx, eax
1:      call    round
        dec     ebx
        jnz     1b
        xor     eax, eax
        pop     rbx
        ret
END(main)

        .section .note.GNU-stack, "", @progbits
