# What overflows.c aims at in its own code. Whichever of these runs loads the mark, and traps.

.include "functions.inc"

.macro payload
    movl $0x600DF00D, %eax
    ud2
.endm

# The verifier has checked every instruction here, and a branch leads to the first gadget. Neither has a label.
function gadget_holder
    testl %edi, %edi
    jz 1f
export mid_function
    payload
1:  .byte 0x48, 0xB9 # movabsq $..., %rcx
export mid_instruction
    payload
    .byte 0
    guarded_ret

function whole_function
    payload

export whole_return_site
    return_label
    payload
