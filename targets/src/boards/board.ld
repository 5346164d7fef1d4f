/* A board's memory. targets/platforms/boards.py defines lb_flash and lb_stack_top before this.
 * The regions are larger than any chip's, so that targets/platforms/image.py can say by how much
 * an image is too large. */
MEMORY
{
    FLASH (rx) : ORIGIN = lb_flash, LENGTH = 16M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16M
}

ENTRY(lb_reset)

SECTIONS
{
    .vectors : { KEEP(*(.vectors)) } > FLASH
    /* The emulator calls lb_invoke in this same image, for the results to expect. */
    .text : { KEEP(*(.text.lb_invoke)) *(.text .text.*) INPUT_SECTION_FLAGS(SHF_EXECINSTR) *(*) } > FLASH
    .lb_hash : { *(.lb_hash) } > FLASH
    .rodata : { *(.rodata .rodata.*) *(.lb_reasons) } > FLASH
    .init_array : { KEEP(*(.preinit_array .init_array .init_array.*)) } > FLASH

    .lb_kept (NOLOAD) : { lb_kept_start = .; *(.bss.lb_kept) . = ALIGN(4); lb_kept_end = .; } > RAM
    .bss (NOLOAD) : { *(.bss .bss.* COMMON) . = ALIGN(4); lb_bss_end = .; } > RAM
    .data : ALIGN(4) {
        lb_data_start = .;
        *(.data .data.*) INPUT_SECTION_FLAGS(SHF_WRITE) *(*)
        . = ALIGN(4);
        lb_data_end = .;
    } > RAM AT > FLASH
    lb_data_image = LOADADDR(.data);
    lb_held = lb_data_end;
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}

ASSERT(SIZEOF(.init_array) == 0, "constructors do not run on a board")
