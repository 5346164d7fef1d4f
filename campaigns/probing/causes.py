"""Turns the probes that leak into causes: a value, two bits of one, a transition, or a pair."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np

from leakbench.campaigns.probing.counting import strength
from leakbench.elements import Element
from leakbench.results import CauseKind
from leakbench.simulator.cores.ports import A, B
from leakbench.simulator.probes import KEY, ProbeKey, Records
from leakbench.simulator.wiring import Place, Test, Wiring

# An element whose transition says nothing new if one of these others has the very same.
_ALSO_ON: dict[Element, tuple[Element, ...]] = {
    "data-bus": ("read-bus", "write-bus"),
    "operand-port-b": ("operand-port-a",),
}


@dataclass(frozen=True)
class Cause:
    """Describes one probe that leaks. It stands for `sites` runs of its instruction that do."""

    key: ProbeKey
    kind: CauseKind
    test: Test
    partner: Place | None
    score: float
    sites: int = 1
    bits: tuple[int, int] = (0, 0)  # the two that leak together
    earlier: Test | None = None  # the other test of a pair
    guessed: bool = False  # whether it rests on a port that is not known

    @classmethod
    def of(cls, wiring: Wiring, score: np.void, limit: float, sites: int = 1) -> "Cause":
        test, origin = wiring.tests[score["test"]], int(score["origin"])
        size, key = (
            float(strength(np.asarray(score))),
            ProbeKey(*(int(score[name]) for name in KEY)),
        )
        if key.earlier_form:
            earlier = wiring.tests[key.earlier]
            return cls(key, "pair", test, earlier.place, size, sites, earlier=earlier)
        if test.is_transition:
            guessed = test.element in (A, B) and bool({test.signal, origin} & wiring.guessed)
            return cls(
                key, "transition", test, wiring.signals[origin], size, sites, guessed=guessed
            )
        # Two bits differ together whenever one does alone, though never by much more.
        alone = max(score["bit"], score["weight"]) > min(limit, score["pair"] / 2)
        bits = int(score["low"]), int(score["high"])
        return cls(key, "value" if alone else "bits", test, None, size, sites, bits)

    @property
    def site(self) -> tuple[int, int]:
        return self.key.address, self.key.visit

    @property
    def element(self) -> Element:
        in_shadow = self.kind == "transition" and self.partner and not self.partner.executed
        return "branch-shadow" if in_shadow or not self.test.place.executed else self.test.element

    @property
    def rank(self) -> tuple[object, ...]:
        """A key that puts the most telling of one line's causes first, whatever their numbers."""
        element = get_args(Element).index(self.element)
        earlier = self.earlier and (self.earlier.element, self.earlier.is_transition)
        places = self.test.place, self.partner or (), earlier or (), self.site, self.bits
        return self.kind == "bits", element, -self.score, self.test.element, *places


def _strongest_visits(scores: Records) -> Iterator[tuple[np.void, int]]:
    """Yield, for the probes that differ only in their site, the strongest and their number."""
    alike = [scores[name] for name in ("test", "origin", "earlier")]
    order = np.lexsort([scores["distance"], scores["visit"], -strength(scores), *alike])
    _, first, counts = np.unique(
        np.stack(alike, axis=1)[order], axis=0, return_index=True, return_counts=True
    )
    return zip(scores[order[first]], counts.tolist(), strict=True)


def causes_of(wiring: Wiring, leaking: Records, limit: float) -> list[Cause]:
    """Return the causes of the probes that leak, without those that only follow from others."""
    found = [Cause.of(wiring, score, limit, sites) for score, sites in _strongest_visits(leaking)]
    values = [cause.test for cause in found if cause.kind in ("value", "bits")]
    signals, places = {test.signal for test in values}, {test.place for test in values}
    seen = {(cause.test.element, cause.test.signal, cause.key.origin) for cause in found}

    def follows(cause: Cause) -> bool:
        if cause.kind != "transition":  # a register that is only decoded got its value elsewhere
            return not cause.test.place.executed and any(place.executed for place in places)
        # Any transition to or from a value that leaks by itself leaks too.
        others = _ALSO_ON.get(cause.test.element, ())
        return (
            cause.test.place in places
            or cause.key.origin in signals
            or any((other, cause.test.signal, cause.key.origin) in seen for other in others)
        )

    return [cause for cause in found if not follows(cause)]
