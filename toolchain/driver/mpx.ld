/* The layout of docs/internals/mpx.md: the code, a margin, then all the data. lld puts other sections next to their like. */
SECTIONS {
  . = 0x20000;
  .init : { KEEP(*(.init)) }
  .fini : { KEEP(*(.fini)) }
  .text : { *(.text .text.*) }
  .occlum.host : { *(.occlum.host) }

  . = ALIGN(0x1000) + 0x100000;
  .note.occlum : { KEEP(*(.note.occlum)) }
  .rodata : { *(.rodata .rodata.*) }

  . = ALIGN(0x1000);
  .tdata : { *(.tdata .tdata.*) }
  .tbss : { *(.tbss .tbss.*) }
  .init_array : { KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) .init_array)) }
  .fini_array : { KEEP(*(SORT_BY_INIT_PRIORITY(.fini_array.*) .fini_array)) }
  .dynamic : { *(.dynamic) }
  .data : { *(.data .data.*) }
  .bss : { *(.bss .bss.* COMMON) }
}
