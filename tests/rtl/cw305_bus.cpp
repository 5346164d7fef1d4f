// A simulated CW305, as a shared library. It drives the FPGA's pins as the SAM3U does, with the
// timing that the firmware gives its memory controller, while PLL1 runs on a period of its own.
//
// Registers and memories start at random. Time passes only during a call.
#include <cstddef>
#include <cstdint>

#include "Vdut.h"

namespace
{
constexpr uint64_t USB_HALF_PERIOD = 5208; // picoseconds, for 96 MHz

VerilatedContext *randomised(VerilatedContext *context, int seed)
{
    Verilated::threadContextp(context); // initial values come from the thread's context
    context->randReset(2);
    context->randSeed(seed + 1); // zero would ask for a fresh seed
    return context;
}
} // namespace

struct Board {
    VerilatedContext context;
    Vdut pins;
    uint64_t half_period, next_crypto, next_usb = USB_HALF_PERIOD;
    uint64_t crypto_cycles = 0, trigger_cycles = 0, trigger_edges = 0, leaking = 0, faults = 0;
    bool usb_clock = true;

    Board(uint64_t period, int seed)
        : pins(randomised(&context, seed)), half_period(period / 2),
          next_crypto(1 + uint64_t(seed) * 1237 % half_period)
    {
        pins.usb_clk = pins.pll_clk1 = pins.usb_trigger = 0;
        release();
        pins.eval();
    }

    ~Board() { Verilated::threadContextp(&context); }

    void release() { pins.usb_rdn = pins.usb_wrn = pins.usb_cen = 1; }

    void crypto_edge()
    {
        bool was_high = pins.tio_trigger;
        pins.pll_clk1 = !pins.pll_clk1;
        pins.eval();
        if (pins.pll_clk1) {
            crypto_cycles++;
            trigger_cycles += was_high;
            leaking += pins.leaking;
            trigger_edges += pins.tio_trigger && !was_high;
        }
        faults += pins.tio_clkout != pins.pll_clk1;
        next_crypto += half_period;
    }

    // Run to the next rising edge of usb_clk. Return what the data bus held just before it.
    uint8_t usb_cycle()
    {
        uint8_t data = 0;
        for (int level : {0, 1}) {
            while (next_crypto <= next_usb) {
                crypto_edge();
            }
            data = pins.bus_data;
            pins.usb_clk = level && usb_clock;
            pins.eval();
            faults += pins.contention;
            next_usb += USB_HALF_PERIOD;
        }
        return data;
    }

    // Between transfers. On a real board this takes far longer.
    void rest()
    {
        release();
        usb_cycle();
    }
};

extern "C" {

// `period` is PLL1's, in picoseconds.
Board *cw305_open(uint64_t period, int seed)
{
    return new Board(period, seed);
}

void cw305_close(Board *board)
{
    delete board;
}

void cw305_write(Board *board, uint32_t address, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        board->pins.usb_addr = (address + i) & 0x1fffff;
        board->pins.host_data = bytes[i];
        for (int cycle = 0; cycle < 4; cycle++) {
            board->pins.usb_wrn = cycle == 3;
            board->pins.usb_cen = cycle != 1;
            board->usb_cycle();
        }
    }
    board->rest();
}

void cw305_read(Board *board, uint32_t address, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        board->pins.usb_addr = (address + i) & 0x1fffff;
        for (int cycle = 0; cycle < 4; cycle++) {
            board->pins.usb_rdn = board->pins.usb_cen = cycle == 0;
            // The byte is taken after the last cycle. NewAE's designs have it ready a cycle sooner.
            const uint8_t sooner = bytes[i];
            bytes[i] = board->usb_cycle();
            board->faults += cycle == 3 && bytes[i] != sooner && address + i >= 0x1000 << 7;
        }
    }
    board->rest();
}

void cw305_usb_clock(Board *board, bool runs)
{
    board->usb_clock = runs;
}

// Raise usb_trigger for as long as the SAM3U does.
void cw305_pulse(Board *board)
{
    board->pins.usb_trigger = 1;
    for (int cycle = 0; cycle < 250; cycle++) {
        board->usb_cycle();
    }
    board->pins.usb_trigger = 0;
}

// The cycles in which the known leak has been all ones.
uint64_t cw305_leaking(const Board *board)
{
    return board->leaking;
}

// Let at least this many cycles of PLL1 pass.
void cw305_idle(Board *board, uint64_t cycles)
{
    for (uint64_t end = board->crypto_cycles + cycles; board->crypto_cycles < end;) {
        board->usb_cycle();
    }
}

// The cycles of PLL1 in which the trigger has been high, and how often it has risen.
uint64_t cw305_trigger_cycles(const Board *board)
{
    return board->trigger_cycles;
}

uint64_t cw305_trigger_edges(const Board *board)
{
    return board->trigger_edges;
}

// How often both sides drove the data bus, a byte came late, or the scope's clock was not PLL1.
uint64_t cw305_faults(const Board *board)
{
    return board->faults;
}
}
