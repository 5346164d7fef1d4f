"""Assigns a design's signals to the leakage channels that watch them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from leakbench.errors import BuildError
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.wiring import Watched
from leakbench.targets.verilog.netlist import Declaration, Netlist
from leakbench.tomlfile import suggest

MAX_TOGGLES = 60_000  # per cycle, over all channels together, since a sample has 16 bits


@dataclass(frozen=True)
class Signal:
    name: str
    toggles: int  # the most bits that it can toggle in one cycle
    is_array: bool
    declared: Declaration | None

    @property
    def direction(self) -> str | None:
        return self.declared.direction if self.declared else None

    @property
    def is_alias(self) -> bool:
        return bool(self.declared and self.declared.is_alias)


def unindexed(name: str) -> str:
    """Return a signal's name without array indices.

    The netlist has one instance where the simulation has an array of them.
    """
    return re.sub(r"\[-?\d+\]", "", name)


def assign_channels(
    manifest: Manifest, signals: Mapping[str, Signal], netlist: Netlist
) -> tuple[dict[Watched, list[Signal]], list[str]]:
    """Return each channel's signals, and the names of the unwatched ones that are not aliases.

    A signal belongs to the first channel that names it.
    """
    assert manifest.rtl
    shown = {*map(unindexed, signals), ""}
    hidden = [
        name
        for name, declared in netlist.declared.items()
        if not (unindexed(name) in shown or declared.is_local or declared.is_alias or "__V" in name)
    ]
    left, watched = dict(signals), dict[Watched, list[Signal]]()
    del left[manifest.rtl.clock]
    for channel in get_args(Watched):
        watched[channel] = []
        for pattern in getattr(manifest.rtl, channel) or ():
            matches = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
            prefix = f"{manifest.path.name}: `rtl.{channel}`:"
            if unseen := [*filter(matches, hidden)]:
                raise BuildError(
                    f"{prefix} Verilator cannot show {unseen[0]}: assign it to a packed wire, and "
                    "name that"
                )
            if not any(map(matches, signals)):
                raise BuildError(
                    f"{prefix} {manifest.function} has no signal {pattern}: "
                    + suggest(pattern, signals)[:2000]
                )
            watched[channel] += [left.pop(name) for name in [*left] if matches(name)]
    rest = [signal for signal in left.values() if not signal.is_alias]
    total = sum(signal.toggles for own in watched.values() for signal in own)
    # By default `data` watches all the rest, except the largest arrays if they do not fit.
    if manifest.rtl.data is None:
        for signal in sorted(rest, key=lambda signal: (signal.is_array, signal.toggles)):
            if not signal.is_array or total + signal.toggles <= MAX_TOGGLES:
                watched["data"].append(left.pop(signal.name))
                total += signal.toggles
    if total > MAX_TOGGLES:
        raise BuildError(
            f"{manifest.path.name}: the channels' signals can toggle {total:,} bits in a cycle, "
            f"and the limit is {MAX_TOGGLES:,}: name fewer in `rtl.data`"
        )
    return watched, [*(signal.name for signal in rest if signal.name in left), *hidden]
