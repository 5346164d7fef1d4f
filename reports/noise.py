"""Says what the noise of a real chip does to a number of simulated traces."""

from functools import cache

from leakbench.leakage import MEASURED_CHIP, leakage_of
from leakbench.results import Result


@cache
def real_noise() -> float:
    """Return the noise, in bits, that `calibrate` has found on the one chip that was measured."""
    model = leakage_of(MEASURED_CHIP)
    assert model
    return model.noise or 0


def on_a_bench(result: Result) -> str:
    """Return sentences to go beside a tvla result's simulated traces, or nothing if it has none."""
    if result.check != "tvla" or not result.simulated or "noise" not in result.metrics:
        return ""
    found, real = result.metrics.get("traces_to_detection"), real_noise()
    noise = result.metrics["noise"] if result.channel == "power" else 0
    detected = (
        f"Detection took {found:,} simulated traces" if found else "These traces are simulated"
    )
    own = f"{detected}, with {f'{noise:g} bits of' if noise else 'no'} noise."
    if result.platform in ("rtl", "cw305"):
        return f"{own} A device has its own noise, and more of it takes more traces."
    measured = f"{own} One real STM32F303 had {real:g} bits"
    if not noise:
        return f"{measured}, so this number of traces says nothing of a bench."
    # Where noise dominates, a test of order d needs traces in proportion to its variance to the d.
    factor = (real / noise) ** (2 * (result.order or 1))
    if factor < 1.5:
        return f"{measured}. Another probe, chip or clock can need many more traces, or fewer."
    return (
        f"{measured}, with which the same leak takes up to {float(f'{factor:.2g}'):,.10g} times as "
        f"many traces. The model {MEASURED_CHIP} simulates that chip."
    )
