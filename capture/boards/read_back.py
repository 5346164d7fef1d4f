"""Sets a device's settings and reads them back, since chipwhisperer lets some fail silently."""

import math
from typing import Any

from leakbench.capture.boards.bench import BoardError

# A generator's dividers cannot make every frequency, and a UART tolerates this much.
CLOCK_TOLERANCE = 0.02


def expect(what: str, found: object, wanted: object, within: float = 0) -> None:
    """Raise BoardError unless a device's setting is as wanted, or is a number `within` of that."""
    if isinstance(found, int | float) and isinstance(wanted, int | float) and within:
        if math.isclose(found, wanted, abs_tol=within):
            return
        found, wanted = f"{found:,.8g}", f"{wanted:,.8g}"
    elif found == wanted:
        return
    raise BoardError(f"{what} reads back as {found}, and should be {wanted}.")


def expect_clock(what: str, found: float, wanted: float) -> None:
    expect(f"{what}, in Hz,", found, wanted, CLOCK_TOLERANCE * wanted)


def expect_setting(scope: Any, path: str, wanted: object, within: float = 0) -> None:
    """Check a scope's setting, which chipwhisperer names by a `path` such as adc.samples."""
    part, name = path.split(".")
    owner = getattr(scope, part)
    if part == "adc" and hasattr(owner, "_clear_caches"):
        owner._clear_caches()  # or it would only repeat what it was told
    expect(f"The scope's `{path}`", getattr(owner, name), wanted, within)


def apply(scope: Any, path: str, value: object, within: float = 0) -> None:
    """Change a scope's setting, and check that it has changed."""
    part, name = path.split(".")
    setattr(getattr(scope, part), name, value)
    expect_setting(scope, path, value, within)
