"""Sets a scope's clocks, and checks that they are locked at the frequencies that were asked for."""

from typing import Any

from leakbench.capture.boards.bench import Bench, BoardError
from leakbench.capture.boards.read_back import CLOCK_TOLERANCE, apply, expect, expect_clock

_LOCK_TRIES = 5
_COUNTER_SECONDS = 0.2  # a scope's frequency counters take 87 ms for a reading
# chipwhisperer moves a Husky to an external clock only from a whole number of hertz, and otherwise
# leaves it on its crystal. The crystal makes this frequency exactly.
_EXACT = 10e6


def set_nano_clocks(scope: Any, clock: float, each: int) -> None:
    """Give the board `clock`, and take `each` samples in a cycle, at one phase in every run."""
    apply(scope, "adc.clk_src", "int")
    apply(scope, "io.clkout", clock)
    apply(scope, "adc.clk_freq", clock * each)
    scope.reset_clock_phase()  # it does nothing on firmware before 0.64
    expect_clock("The board's clock", scope.io.clkout, clock)
    expect_clock("The scope's sampling clock", scope.adc.clk_freq, clock * each)


def set_lite_clocks(scope: Any, bench: Bench, clock: float, each: int, external: bool) -> float:
    """Do the same on a Lite or a Pro, or follow an `external` clock. Return the board's clock."""
    if not external:
        apply(scope, "clock.clkgen_freq", clock, CLOCK_TOLERANCE * clock)
        clock = float(scope.clock.clkgen_freq)
    for _ in range(_LOCK_TRIES):
        # Choosing the source resets the ADC's clock, and drops chipwhisperer's cached reading.
        apply(scope, "clock.adc_src", f"{'extclk' if external else 'clkgen'}_x{each}")
        bench.wait(_COUNTER_SECONDS)
        if scope.clock.adc_locked and (external or scope.clock.clkgen_locked):
            expect_clock("The scope's sampling clock", scope.clock.adc_freq, clock * each)
            return clock
        scope.clock.reset_dcms()
    raise _not_locked(clock * each, external)


def set_husky_clocks(scope: Any, bench: Bench, clock: float, each: int, external: bool) -> float:
    """Do the same on a Husky."""
    if external:
        apply(scope, "clock.clkgen_freq", _EXACT)
        apply(scope, "clock.clkgen_src", "extclk")
    apply(scope, "clock.clkgen_freq", round(clock), CLOCK_TOLERANCE * clock)
    apply(scope, "clock.adc_mul", each)
    made = float(scope.clock.clkgen_freq)
    expect_clock(f"With {each} samples to a cycle, the board's clock", made, clock)
    expect("The scope's samples in a cycle", scope.clock.adc_freq / made, each, 1e-6)
    for _ in range(_LOCK_TRIES):
        bench.wait(_COUNTER_SECONDS)
        if scope.clock.adc_locked:
            if external:
                expect_clock("The clock from the board", scope.clock.freq_ctr, clock)
            return made
        scope.clock.reset_adc()
    raise _not_locked(clock * each, external)


def _not_locked(rate: float, external: bool) -> BoardError:
    advice = "check that the board's clock reaches HS1" if external else "try another `clock`"
    return BoardError(f"The scope's sampling clock does not lock at {rate:,.0f} Hz: {advice}.")
