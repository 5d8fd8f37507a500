/* The stub maps the file as it is, read-only, and nothing relocates it. */
ENTRY(runner_entry)
PHDRS {
  code PT_LOAD FILEHDR PHDRS;
  variables PT_LOAD;
}
SECTIONS {
  . = SIZEOF_HEADERS;
  .text : { *(.text .text.* .rodata .rodata.*) } :code
  .unusable : { *(.data .data.* .got .got.*) }
  .rela.dyn : { *(.rela.*) }
  .bss ALIGN(0x1000) : {
    variables_start = .;
    *(.bss .bss.*)
    variables_end = .;
  } :variables
  /DISCARD/ : { *(.dynamic .dynsym .dynstr .hash .gnu.hash .comment) }
}
ASSERT(SIZEOF(.unusable) + SIZEOF(.rela.dyn) == 0, "the runner's variables must start as zeros, and its constants hold no pointers")
ASSERT(variables_end <= 0x100000, "the runner must fit in what host-entry.s maps")
