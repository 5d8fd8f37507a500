/* Nothing unwinds in the enclave, and every page of the image is added and measured at each start. */
SECTIONS { /DISCARD/ : { *(.eh_frame .gcc_except_table .gcc_except_table.*) } } INSERT AFTER .text;
