"""Gives causes their source lines, groups them by those, and says in words what met where."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from leakbench.campaigns.probing.causes import Cause
from leakbench.campaigns.probing.shares import Made, made_from
from leakbench.capture.reference import Reference
from leakbench.ctcheck.wording import listed
from leakbench.elements import BIT_INTERACTION_REMEDY, HIGHER_ORDER_REMEDY, UNMASKED_REMEDY, WORDING
from leakbench.results import Finding, Kind
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.isa.effect import Op
from leakbench.simulator.wiring import Place, Test
from leakbench.targets.toolchain.places import blamed, callers_in

_MOST_TRACED = 200  # findings whose shares are looked for
_KINDS: dict[str, Kind] = {"program-counter": "branch", "address-bus": "address"}


@dataclass
class Describer:
    """Writes the findings of one emulator's calls. `reference` has a path of a whole call."""

    emulator: Emulator
    reference: Reference

    @cached_property
    def _samples_of(self) -> Callable[[int], NDArray[np.intp]]:
        """A function that returns the samples of an instruction in the reference call."""
        return cache(lambda address: np.flatnonzero(self.reference.main == address))

    def _sample(self, cause: Cause) -> int | None:
        """Return the sample of the reference call at a cause's site, if that call gets there."""
        address, visit = cause.site
        samples, beats = self._samples_of(address), len(self.emulator.code[address].beats)
        return int(samples[min(visit * beats, len(samples) - 1)]) if samples.size else None

    def _finding_at(self, place: Place, until: int | None, kind: Kind) -> Finding:
        """Return an instruction with its line, and its callers at its last run up to a sample."""
        samples = self._samples_of(place.address)
        runs = samples[samples <= until] if until is not None and place.executed else samples[:0]
        if runs.size:
            stack = self.reference.whole_stack_at(int(runs[-1]))
        else:
            stack = self.emulator.build.places.stack_at(place.address, [])
        return Finding.at(
            blamed(stack),
            kind,
            stack=stack,
            callers=callers_in(stack),
            address=place.address,
            instruction=self.emulator.code[place.address].text,
        )

    def _last_store(self, sample: int) -> Place | None:
        """Return the instruction that last stored to the word which a sample accesses."""
        words = self.reference.bus[: sample + 1] // self.emulator.core.word
        for earlier in np.flatnonzero(words[:-1] == words[-1])[::-1].tolist():
            address = int(self.reference.main[earlier])
            if any(step.op == Op.STORE for step in self.emulator.code[address].accesses):
                return Place(address, True)
        return None

    def placed(self, cause: Cause) -> Finding:
        """Return a cause's finding with its two lines and its element, but with no words yet."""
        sample, partner = self._sample(cause), cause.partner
        kind = _KINDS.get(cause.element, "power") if cause.kind == "value" else "power"
        if cause.kind == "transition" and cause.element == "memory-cell" and sample is not None:
            partner = self._last_store(sample)
        is_pair = cause.kind == "pair"
        before = sample if sample is None or is_pair else sample - 1
        added = {
            "element": cause.element,
            "partner": partner and self._finding_at(partner, before, kind),
            "samples": cause.sites,
            "max_t": cause.score,
        }
        return self._finding_at(cause.test.place, sample, kind).model_copy(update=added)

    @staticmethod
    def group_of(cause: Cause, finding: Finding) -> object:
        """Return a key for the line of a value, or the two lines and element of a transition."""
        lines = tuple(each and blamed(each.stack) for each in (finding, finding.partner))
        return finding.kind, lines, cause.kind == "transition" and cause.element

    def grouped(self, causes: Iterable[Cause]) -> dict[Cause, Finding]:
        """Return a finding for each group, by the cause that stands for it, the strongest first."""
        groups: dict[object, list[tuple[Cause, Finding]]] = {}
        for cause in sorted(causes, key=lambda cause: cause.rank):
            finding = self.placed(cause)
            groups.setdefault(self.group_of(cause, finding), []).append((cause, finding))
        found = {}
        for (cause, finding), *rest in groups.values():
            sites = {cause.test.place: cause.sites}
            for other, _ in rest:
                sites[other.test.place] = max(sites.get(other.test.place, 0), other.sites)
            found[cause] = finding.model_copy(update={"samples": sum(sites.values())})
        return dict(sorted(found.items(), key=lambda item: (-item[0].score, item[0].rank)))

    def worded(self, findings: dict[Cause, Finding]) -> list[Finding]:
        """Return findings with what met in each, of which arguments, and the remedy."""
        made = made_from(self.emulator, [*findings][:_MOST_TRACED]) if findings else {}
        counts = {each.name: each.shares for each in self.emulator.build.manifest.slots}
        return [
            _worded(cause, finding, _Shares(made.get(cause, Made()), counts))
            for cause, finding in findings.items()
        ]


@dataclass(frozen=True)
class _Shares:
    """Puts the shares behind a probe in words. `counts` has the shares of each argument."""

    made: Made
    counts: dict[str, int]

    def _of(self, name: str, side: frozenset[tuple[str, int]]) -> list[int]:
        return sorted(share for own, share in side if own == name)

    @cached_property
    def whole(self) -> list[str]:
        """The arguments of which the probe depends on every share. Only those can leak."""
        both = self.made.earlier | self.made.later
        return [name for name, count in self.counts.items() if len(self._of(name, both)) == count]

    @cached_property
    def _shared(self) -> list[str]:
        return [name for name in self.whole if self.counts[name] > 1]

    @property
    def all(self) -> str:
        """Words such as "shares 0 and 1 of `key`", which are empty if no shares are known."""
        names: dict[int, list[str]] = {}
        for name in self._shared:
            names.setdefault(self.counts[name], []).append(f"of `{name}`")
        return " and ".join(
            f"shares {listed([*map(str, range(n))])} {listed(own)}" for n, own in names.items()
        )

    @property
    def two(self) -> str:
        """The subject of a sentence on the two words of a probe."""
        earlier, later = self.made.earlier, self.made.later
        apart = all(
            len(self._of(n, earlier) + self._of(n, later)) == self.counts[n] for n in self._shared
        )
        if (
            self.all
            and apart
            and len(earlier | later) == sum(map(self.counts.__getitem__, self._shared))
        ):
            return self.all
        return f"values made from {self.all}" if self.all else ""


def _quoted(finding: Finding) -> str:
    where = f"{finding.file}:{finding.line}" if finding.file and finding.line else str(finding)
    return f"`{finding.instruction}` ({where})"


def _observed(test: Test) -> str:
    return f"the {'transition' if test.is_transition else 'value'} {WORDING[test.element].place}"


def _transition(cause: Cause, finding: Finding, shares: _Shares) -> str:
    place, own = WORDING[cause.test.element].place, _quoted(finding)
    when = f"{_quoted(finding.partner)}, then {own}" if finding.partner else own
    verb = "meet" if cause.element == "alu-inputs" else "follow one another"
    if shares.two:
        sentences = [f"Here {shares.two} {verb} {place}: {when}."]
    else:
        sentences = [f"The distance between two values {place} depends on the secret: {when}."]
    if cause.element == "branch-shadow":
        which = "later" if not cause.test.place.executed else "earlier"
        sentences.append(f"The {which} instruction is decoded, but not executed.")
    if cause.guessed:
        sentences.append("The port of one of the two is not known, so it may be this one.")
    return " ".join(sentences)


def _worded(cause: Cause, finding: Finding, shares: _Shares) -> Finding:
    own, place = _quoted(finding), WORDING[cause.test.element].place
    combined = f" It is made from {shares.all}." if shares.all else ""
    if cause.kind == "transition":
        detail, remedy = _transition(cause, finding, shares), WORDING[cause.element].remedy
    elif cause.earlier and finding.partner:
        detail = (
            f"Two probes together depend on the secret: {_observed(cause.earlier)} at "
            f"{_quoted(finding.partner)}, and {_observed(cause.test)} at {own}."
        ) + (f" They cover {shares.all}." if shares.all else "")
        remedy = HIGHER_ORDER_REMEDY
    elif cause.kind == "bits":
        bits = listed([*map(str, cause.bits)])
        detail = f"Bits {bits} of the word {place} together depend on the secret: {own}."
        detail, remedy = detail + combined, BIT_INTERACTION_REMEDY
    else:
        detail = f"The value {place} depends on the secret: {own}.{combined}"
        remedy = WORDING[cause.element].remedy if finding.kind == "branch" else UNMASKED_REMEDY
    return finding.model_copy(
        update={"detail": detail, "cause": cause.kind, "remedy": remedy, "secrets": shares.whole}
    )
