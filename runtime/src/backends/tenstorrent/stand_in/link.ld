/* Brackets the data that a real core would have to keep in its local memory. */
ENTRY(_start)
SECTIONS {
  . = 0x10000;
  .text : { *(.text .text.*) }
  . = ALIGN(0x1000);
  .data : {
    static_data_start = .;
    *(.rodata .rodata.* .srodata .srodata.* .data .data.* .sdata .sdata.* .sbss .sbss.* .bss .bss.*)
    static_data_end = .;
    *(.stand_in)
  }
  /DISCARD/ : { *(.eh_frame) }
}
