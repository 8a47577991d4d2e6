/* The emulated board: QEMU's MPS3 AN547, with a block of RAM standing in for the NPU's registers. */
#ifndef BOARD_H
#define BOARD_H

#include <setjmp.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

extern struct ethosu_driver board_npu;
extern volatile uint32_t board_npu_registers[];
extern uint8_t board_spare[], board_spare_end[]; /* memory like the arena's, for arenas of other sizes */

/* While this is not null, nothing is printed, and a fault or an abort jumps here. */
extern jmp_buf *volatile board_recovery;

/* A counter that advances with the instructions executed, and stands still while the host works. */
uint32_t board_ticks(void);

/* The ticks of 1,000,000 instructions. */
uint32_t board_ticks_per_million(void);

/* Sends a line to the host, and waits until the host has acted on it. */
void board_tell(const char *format, ...) __attribute__((format(printf, 1, 2)));

void board_main(void);

#ifdef __cplusplus
}
#endif

#endif
