/* Start-up, the serial line to the host, and the hooks of the Ethos-U driver. */
#include "board.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x49303000)
#define UART_STATE REGISTER(0x49303004)
#define UART_CONTROL REGISTER(0x49303008)
#define UART_CLEAR REGISTER(0x4930300C)
#define UART_DIVIDER REGISTER(0x49303010)
#define COUNTER REGISTER(0x49302018)
#define IRQ_ENABLE(irq) (REGISTER(0xE000E100 + (irq) / 32 * 4) = 1u << (irq) % 32)
#define IRQ_PEND(irq) (REGISTER(0xE000E200 + (irq) / 32 * 4) = 1u << (irq) % 32)
#define BARRIER() __asm volatile("dsb\n isb" ::: "memory")

enum { UART_IRQ = 33, NPU_IRQ = 56 };
enum { TX_FULL = 1, RX_FULL = 2 };
enum { NPU_COMMAND = 0x08 / 4, NPU_START = 1 };

extern uint32_t board_stack_top[];
void __libc_init_array(void);
void ethosu_irq_handler(struct ethosu_driver *driver);

jmp_buf *volatile board_recovery;
void *__dso_handle;
static uint32_t ticks_waited;

void _init(void) {}
void _fini(void) {}

int _write(int file, const char *text, int size)
{
    (void)file;
    for (int at = 0; at < size && board_recovery == NULL; at++) {
        while (UART_STATE & TX_FULL) {}
        UART_DATA = (uint8_t)text[at];
    }
    return size;
}

uint32_t board_ticks(void)
{
    return COUNTER - ticks_waited;
}

uint32_t board_ticks_per_million(void)
{
    uint32_t turns = 500000;
    const uint32_t start = COUNTER;
    __asm volatile("1: subs %0, #1\n bne 1b" : "+r"(turns) : : "cc", "memory");
    return COUNTER - start;
}

void board_tell(const char *format, ...)
{
    const uint32_t start = COUNTER;
    va_list arguments;
    va_start(arguments, format);
    fputs("\n@", stdout);
    vprintf(format, arguments);
    fputs("\n", stdout);
    va_end(arguments);
    /* With interrupts masked, a byte that arrives between the test and the WFI still wakes it. */
    __asm volatile("cpsid i" ::: "memory");
    while (!(UART_STATE & RX_FULL)) __asm volatile("wfi");
    (void)UART_DATA;
    __asm volatile("cpsie i\n isb" ::: "memory");
    ticks_waited += COUNTER - start;
}

static __attribute__((noreturn)) void stop(const char *cause)
{
    if (board_recovery != NULL) longjmp(*board_recovery, 1);
    for (;;) board_tell("crash %s", cause);
}

void _exit(int status)
{
    (void)status;
    stop("it aborted");
}

void abort(void)
{
    _exit(1);
}

static void after_fault(void)
{
    static char cause[80];
    snprintf(cause, sizeof cause, "a fault, with CFSR 0x%08lx and MMFAR 0x%08lx", REGISTER(0xE000ED28),
        REGISTER(0xE000ED34));
    REGISTER(0xE000ED28) = REGISTER(0xE000ED28);
    stop(cause);
}

/* Makes the exception return to after_fault(), by changing the stacked PC and xPSR. */
__attribute__((used)) static void redirect(uint32_t *frame)
{
    frame[6] = (uint32_t)after_fault & ~1u;
    frame[7] = (frame[7] & 0x200u) | 0x01000000u;
}

__attribute__((naked)) static void on_fault(void)
{
    __asm volatile("mov r0, sp\n b redirect");
}

static void on_uart(void)
{
    UART_CLEAR = RX_FULL;
}

static void on_npu(void)
{
    ethosu_irq_handler(&board_npu);
}

/* The driver waits on a semaphore once it has started the NPU, so that is where the host runs the command stream. */
void *ethosu_semaphore_create(void)
{
    return calloc(1, sizeof(int));
}

int ethosu_semaphore_give(void *semaphore)
{
    ++*(volatile int *)semaphore;
    return 0;
}

int ethosu_semaphore_take(void *semaphore, uint64_t timeout)
{
    (void)timeout;
    if (board_npu_registers[NPU_COMMAND] & NPU_START) {
        board_tell("npu");
        IRQ_PEND(NPU_IRQ);
        BARRIER();
    }
    if (*(volatile int *)semaphore == 0) stop("the driver waits for an interrupt that cannot come");
    --*(volatile int *)semaphore;
    return 0;
}

static void protect(uint32_t region, uint32_t first, uint32_t last, uint32_t access)
{
    REGISTER(0xE000ED98) = region;
    REGISTER(0xE000ED9C) = first | access;
    REGISTER(0xE000EDA0) = (last & ~31u) | 1;
}

static __attribute__((noinline)) void start(void)
{
    enum { READ_ONLY = 4, NEVER_EXECUTE = 1 };
    /* Flash is read-only, and a null pointer, which TFLM follows when its arena is too small, faults. */
    REGISTER(0xE000EDC0) = 0x44; /* normal memory */
    protect(0, 0x40000000, 0x5FFFFFFF, NEVER_EXECUTE);
    protect(1, 0x60000000, 0x9FFFFFFF, READ_ONLY);
    protect(2, 0xA0000000, 0xDFFFFFFF, NEVER_EXECUTE);
    REGISTER(0xE000ED94) = 1;
    BARRIER();
    UART_DIVIDER = 16;
    UART_CONTROL = 0xB; /* send, receive, and interrupt on receiving */
    IRQ_ENABLE(UART_IRQ);
    IRQ_ENABLE(NPU_IRQ);
    __libc_init_array();
    setvbuf(stdout, NULL, _IONBF, 0);
    board_main();
    for (;;) board_tell("done");
}

/* The emulator has loaded the data and zeroed the rest. */
void board_reset(void)
{
    REGISTER(0xE000ED88) = 0xFu << 20; /* the floating-point and vector unit */
    REGISTER(0xE000ED14) |= 1u << 19;  /* low-overhead loops */
    BARRIER();
    start();
}

__attribute__((section(".vectors"), used)) static void *const vectors[16 + NPU_IRQ + 1] = {
    board_stack_top, board_reset, on_fault, on_fault, [16 + UART_IRQ] = on_uart, [16 + NPU_IRQ] = on_npu,
};
