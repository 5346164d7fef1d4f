"""Looks for a witness of each finding: two inputs that are seen to differ at its instruction.

Both have the same public bytes, and have declassified the same values by the time they differ.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from leakbench.ctcheck.evidence import Call, Evidence
from leakbench.ctcheck.input_bytes import secret_spans
from leakbench.errors import InputError
from leakbench.results import Finding, Witness
from leakbench.targets.inputs import HELD, Frames, Inputs, as_bytes
from leakbench.targets.manifests.manifest import CLASS, SEED

S = TypeVar("S", bound=Hashable)
# What one call revealed at a site, in order: each `value`, with the `public_hash` of that moment.
Revealed = NDArray[np.void]

_FIRST_TRACE = 1 << 58  # a call's number that no other check reaches
_MORE_DRAWS = 12


class Observer(Protocol[S]):
    """Makes calls, and records what some instructions reveal in them."""

    @property
    def is_spent(self) -> bool:
        """Return whether its budget for drawn inputs is used up."""

    def observe(self, frames: Frames, calls: int, sites: Collection[S]) -> list[dict[S, Revealed]]:
        """Return what a series of `calls` calls on each frame reveals, from fresh static data."""

    def in_words(self, site: S, values: tuple[int, int]) -> list[str]:
        """Return what an instruction did in two calls, given the two values that it revealed."""


@dataclass(frozen=True)
class Suspect:
    """Holds a finding of one instruction, and the first call that showed it."""

    finding: Finding
    call: Call


def witness_of(inputs: Inputs, frames: Frames) -> Witness:
    """Return each frame's inputs in hexadecimal, by their bytes in memory."""
    names = [slot.name for slot in inputs.manifest.slots if slot.role != "output"]
    return [{name: frame[name].tobytes().hex() for name in names} for frame in frames]


def frames_of(inputs: Inputs, witness: Witness) -> Frames:
    """Return the frames that `witness_of` was given, or refuse a witness of other arguments."""
    frames = np.zeros(len(witness), inputs.dtype)
    wanted = {name: len(text) for name, text in witness_of(inputs, frames[:1])[0].items()}
    for row, given in enumerate(witness):
        for name in wanted | given:
            if wanted.get(name) != len(given.get(name, "")):
                raise InputError(
                    f"the witness does not fit `{name}` of {inputs.manifest.path.name}: its "
                    "arguments have changed, so check it again"
                )
            try:
                frames[name][row] = np.frombuffer(bytes.fromhex(given[name]), frames[name].dtype)
            except ValueError:
                raise InputError(f"the witness's `{name}` is not hexadecimal") from None
    return frames


def _rounds(inputs: Inputs) -> Iterator[Frames]:
    """Yield frames with other secrets: a draw, the fixed and the extreme values, and more draws."""
    manifest = inputs.manifest
    traces = np.arange(_FIRST_TRACE, _FIRST_TRACE + 1 + _MORE_DRAWS, dtype=np.int64)
    yield inputs.frames(traces[:1], traces[:1])
    cases = [
        inputs.case,
        *({s.name: s.bounds[end] for s in manifest.secrets} for end in (0, 1)),
        *(
            {s.name: min(max(n, s.bounds[0]), s.bounds[1]) for s in manifest.secrets}
            for n in (0, 1)
        ),
    ]
    held = (Inputs(manifest, inputs.pointer_size, inputs.seed, case) for case in cases)
    extremes = [each.frames(traces[:1], np.array([HELD])) for each in held]
    yield np.concatenate(extremes, dtype=inputs.dtype)
    yield inputs.frames(traces[1:], traces[1:])


def _with_secrets_of(inputs: Inputs, base: np.void, others: Frames) -> Frames:
    """Return copies of a frame, each with the secrets of another, and its seed for `prepare`."""
    frames = np.zeros(len(others), inputs.dtype)
    frames[:] = base
    for slot in inputs.manifest.slots:
        start = inputs.offset(slot.name)
        for a, b in secret_spans(inputs, slot):
            as_bytes(frames)[:, start + a : start + b] = as_bytes(others)[:, start + a : start + b]
        if slot.name in (CLASS, SEED):
            frames[slot.name] = others[slot.name]
    return frames


def _first_difference(one: Revealed, other: Revealed) -> tuple[int, int] | None:
    """Return the first two values that differ while all that is public is the same."""
    one, other = one[: len(other)], other[: len(one)]
    differ = (one["value"] != other["value"]) & (one["public_hash"] == other["public_hash"])
    return next(
        ((int(one["value"][k]), int(other["value"][k])) for k in np.flatnonzero(differ)), None
    )


class Witnesses(Generic[S]):
    """Confirms the findings of one fixed value in the evidence, where it finds two inputs."""

    def __init__(self, inputs: Inputs, observer: Observer[S], evidence: Evidence) -> None:
        self._inputs, self._observer, self._evidence = inputs, observer, evidence
        self._drawn_for: set[S] = set()

    def _open(self, suspects: Mapping[S, Suspect]) -> dict[S, Suspect]:
        confirmed = self._evidence.is_confirmed
        return {site: each for site, each in suspects.items() if not confirmed(each.finding)}

    def draw(self, suspects: Mapping[S, Suspect]) -> None:
        """Try cheap draws of the secrets, beside the call that showed each new finding."""
        by_call: dict[int, dict[S, Suspect]] = defaultdict(dict)
        for site, suspect in suspects.items():
            if site not in self._drawn_for:
                by_call[id(suspect.call)][site] = suspect
        self._drawn_for.update(suspects)
        for group in by_call.values():
            call = next(iter(group.values())).call
            frames, seen = np.array([call.frame], self._inputs.dtype), list[dict[S, Revealed]]()
            for others in _rounds(self._inputs):
                if not (group := self._open(group)) or self._observer.is_spent:
                    break
                more = _with_secrets_of(self._inputs, call.frame, others)
                frames = np.concatenate([frames, more], dtype=frames.dtype)
                seen += self._observer.observe(frames[len(seen) :], call.number, group)
                self._confirm(frames, seen, call.number, group)

    def compare(self, frames: Frames, calls: int, suspects: Mapping[S, Suspect]) -> None:
        """Run two given inputs, and confirm each finding at which they differ."""
        if suspects := self._open(suspects):
            self._confirm(frames, self._observer.observe(frames, calls, suspects), calls, suspects)

    def _confirm(
        self,
        frames: Frames,
        seen: Sequence[dict[S, Revealed]],
        calls: int,
        suspects: Mapping[S, Suspect],
    ) -> None:
        for i, j in combinations(range(len(seen)), 2):
            witness: Witness = []
            for site, suspect in suspects.items():
                both = site in seen[i] and site in seen[j]
                if not both or self._evidence.is_confirmed(suspect.finding):
                    continue
                if values := _first_difference(seen[i][site], seen[j][site]):
                    witness = witness or witness_of(self._inputs, frames[[i, j]])
                    shown = {"witness": witness, "observed": self._observer.in_words(site, values)}
                    call = Call(suspect.call.values, frames[i], calls)
                    self._evidence.confirm(suspect.finding.model_copy(update=shown), call)
