"""Mutates masked gadgets as a careless edit would, and compares probing with the oracle."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from leakbench.campaigns import make_campaign, run_campaign
from mutation.gadgets import MANIFEST, ZERO, Op, gadget, leaking_lines, source
from mutation.mutants import UNMUTATED
from mutation.trial import AT_ITS_LINE, CLEAN, ESCAPED, FALSE_ALARM, UNDECIDED

MASKED_KINDS = "dropped refresh", "reused mask", "swapped operands", "removed flush"
_CORES = "cortex-m3", "cortex-m4", "cortex-m33"
_CALLS = 50_000


@dataclass(frozen=True)
class MaskedMutant:
    kind: str
    seed: int
    change: str
    ops: list[Op]

    def __str__(self) -> str:
        return f"{self.kind} in gadget {self.seed}{self.change and ': '}{self.change}"


def masked_mutants(seed: int) -> Iterator[MaskedMutant]:
    """Yield a gadget, and every mutant of it. The oracle says which of them leak."""
    ops = gadget(seed)

    def changed(kind: str, k: int, *new: Op) -> MaskedMutant:
        return MaskedMutant(kind, seed, f"`{ops[k]}`", [*ops[:k], *new, *ops[k + 1 :]])

    yield MaskedMutant(UNMUTATED, seed, "", ops)
    copied = [op._replace(second=ZERO) if op.role == "refresh" else op for op in ops]
    yield MaskedMutant("dropped refresh", seed, "", copied)
    for k, op in enumerate(ops):
        if op.role == "flush":
            yield changed("removed flush", k)
        elif op.first == "r3" and isinstance(op.second, int):
            yield from (
                changed("reused mask", k, op._replace(second=at)) for at in range(0, op.second, 4)
            )
        elif isinstance(op.second, str) and op.first != op.second:
            yield changed("swapped operands", k, op._replace(first=op.second, second=op.first))


def ending(mutant: MaskedMutant) -> str:
    """Return how probing fares. It must name the oracle's first line, and none that it lacks."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "gadget.S").write_text(source(mutant.ops))
        (folder / "gadget.toml").write_text(MANIFEST)
        core = _CORES[mutant.seed % len(_CORES)]
        campaign = make_campaign(
            [folder / "gadget.toml"], checks="probing", platforms=core, traces=_CALLS
        )
        (result,) = run_campaign(campaign, folder / "out", jobs=1).results
    expected, found = leaking_lines(mutant.ops), {finding.line for finding in result.findings}
    if not result.decided:
        return UNDECIDED
    if found - expected:
        return FALSE_ALARM
    return CLEAN if not expected else AT_ITS_LINE if min(expected) in found else ESCAPED
